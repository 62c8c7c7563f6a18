"""What `check` is given: traces, result sets, and the data that the runs read."""
