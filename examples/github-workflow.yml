# Copy to .github/workflows/ in the repository that holds the submission.
# Set the repository variable MLPACK_REPOSITORY to the git URL of mlpack, and SUBMISSION to your folder.
name: MLPerf submission
on: [push, pull_request]

permissions:
  contents: read
  security-events: write

jobs:
  check:
    runs-on: ubuntu-latest
    env:
      MLPACK_REPOSITORY: ${{ vars.MLPACK_REPOSITORY }}
      SUBMISSION: v5.0/MyOrganisation
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "git+$MLPACK_REPOSITORY"
      - name: Check the submission
        run: >-
          mlpack check "$SUBMISSION"
          --sarif "$RUNNER_TEMP/report.sarif" --junit "$RUNNER_TEMP/report.xml" --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: ${{ runner.temp }}/report.sarif
