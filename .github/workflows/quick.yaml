name: quick

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  quick:
    runs-on: ubuntu-24.04
    # hack/tools takes some of its programs from Debian 12's packages.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the toolchain and Python's venv module
        run: |
          rustup toolchain install
          apt-get update
          apt-get install --yes --no-install-recommends python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # With CI set, a test fails if it cannot run. A clone has no corpus, so those that read it are skipped.
      - run: env -u CI hack/test quick
