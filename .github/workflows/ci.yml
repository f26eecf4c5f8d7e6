name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      DEPBENCH_DATA: /tmp/depbench-data
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/cache@v6
        with:
          path: ${{ env.DEPBENCH_DATA }}
          key: data-${{ hashFiles('downstream/data/catalog.py') }}
      - run: make .venv/dev
      - run: .venv/bin/depbench data
      # Not .ci/run, which counts a skip as a failure: the image collections cannot be downloaded here.
      - run: env -u CI make lint docs test bench-check

  lower-bounds:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # Without the data sets, whose tests then skip.
      - run: env -u CI make test-lowest

  benchmarks:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install -c constraints.txt asv virtualenv
      # asv.conf.json names the branch main, which the checkout of a pull request lacks.
      - run: git branch --force main origin/main
      - run: asv machine --yes
      # HEAD is the pull request merged into its base. A shared runner is too noisy for asv's own factor of 1.1.
      - run: asv continuous --factor 1.25 --split --show-stderr HEAD^1 HEAD
