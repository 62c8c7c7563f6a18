"""`prepare bert`: from text to MLPerf's kind of examples."""
