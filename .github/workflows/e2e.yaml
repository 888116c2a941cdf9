# Runs every scenario of scripts/e2e once a week, on the runner's KVM.
name: e2e

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      CARGO_INCREMENTAL: "0"
      TOOLS_FROM: releases
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # One scenario builds an earlier release from the history.
          fetch-depth: 0
      - run: rustup default 1.95
      - run: >-
          sudo apt-get update && sudo apt-get install --yes --no-install-recommends
          qemu-system-x86 qemu-utils debootstrap debian-archive-keyring busybox-static socat
      # It needs root, and the runner's own Rust.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/e2e
