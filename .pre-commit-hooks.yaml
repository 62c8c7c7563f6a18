- id: mlpack-check
  name: mlpack check
  description: Check MLPerf Training result sets whenever a log, trace or system description changes.
  language: python
  entry: mlpack check
  # A result set is judged as a whole, so the hook takes a folder and not the changed files.
  args: [.]
  pass_filenames: false
  files: (^|/)(results|systems)/
