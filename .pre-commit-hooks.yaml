- id: mlpack-check
  name: mlpack check
  description: Check MLPerf Training result sets before each commit.
  language: python
  entry: mlpack check
  # A result set is judged as a whole, so the hook takes a folder and not the changed files.
  args: [.]
  pass_filenames: false
  # pre-commit matches no deleted file against `files`, and a deleted log can fail its set.
  always_run: true
  # For those who turn `always_run` off.
  files: (^|/)(results|systems)/
