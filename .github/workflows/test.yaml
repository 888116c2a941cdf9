# Runs scripts/test without root. Its closing summary names the tests that it skipped, such as those on a real kubelet.
name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      CARGO_INCREMENTAL: "0"
      TOOLS_FROM: releases
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      # The runner sets CI, with which a skipped test would be a failure.
      - run: env -u CI scripts/test
