"""MLPerf's own verdicts, from the rule files and tables of `mlperf-logging`."""
