# Make pr_check a required status check. It has a file of its own because GitHub counts a skipped job as passed.
name: Evals on pull requests

on:
  pull_request:
  merge_group:

permissions:
  contents: read

concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: true

env:
  EVALKIT_STORE: .evalkit-ci # starts empty, so only what is on the branch evalkit-store counts

jobs:
  pr_check:
    runs-on: ubuntu-latest
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "@PYTHON@"
          cache: pip
          cache-dependency-path: ci/requirements.txt
      - name: Install
        run: pip install -r ci/requirements.txt
      - name: Fetch the baseline, labels and history
        run: evalkit sync pull
      - name: Run and gate
        run: evalkit run --profile pr_check --ci-output eval-results
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: eval-results
          path: eval-results
          overwrite: true

  # This job can comment, and runs none of the pull request's code. For a fork, the summary is on the job page alone.
  comment:
    needs: pr_check
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    continue-on-error: true
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: eval-results
      - name: Post the summary
        run: gh pr comment "$NUMBER" --body-file summary.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
