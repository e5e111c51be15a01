name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - run: git config --global core.autocrlf false # Tests compare stored files byte for byte.
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: make lint test
      - if: runner.os != 'Linux'
        name: The tests that need no harness, and one real run of each command
        shell: bash
        run: |
          python -m pip install --editable ".[dev]"
          python -m pytest --numprocesses auto -m "not harness"
          python -m pytest tests/windows
