# Copy to .github/workflows/ in the repository that holds the submission, and fill in `env`.
name: MLPerf submission
on: [push, pull_request]

permissions:
  contents: read
  # For the upload to code scanning. In a private repository it also reads the workflow run.
  security-events: write
  actions: read

jobs:
  check:
    runs-on: ubuntu-latest
    # Written out, because a pull request from a fork does not get the repository's variables.
    env:
      MLPACK_REPOSITORY: https://git.example/mlpack.git@COMMIT
      SUBMISSION: v5.0/MyOrganisation
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "git+$MLPACK_REPOSITORY"

      # This step is the gate: it fails the job on exit code 1 or 2.
      - name: Check the submission
        run: >-
          mlpack check "$SUBMISSION"
          --sarif "$RUNNER_TEMP/report.sarif"
          --markdown "$GITHUB_STEP_SUMMARY"

      # A check that could not run leaves nothing to upload.
      - name: Look for the SARIF file
        id: sarif
        if: ${{ !cancelled() }}
        run: |
          if [ -s "$RUNNER_TEMP/report.sarif" ]; then
            echo "written=true" >> "$GITHUB_OUTPUT"
          fi
      - name: Upload to code scanning
        if: ${{ !cancelled() && steps.sarif.outputs.written == 'true' }}
        # The upload is refused where code scanning is off, which says nothing of the submission.
        continue-on-error: true
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ runner.temp }}/report.sarif
          category: mlpack
