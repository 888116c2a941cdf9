# Publishes a tag such as v1.2.3 under this repository's name. scripts/release has the logic.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

concurrency: release

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - run: scripts/release build "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v7
        with:
          name: build-${{ matrix.runner }}
          path: dist/release
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ghcr.io/${{ github.repository }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: build-*
          merge-multiple: true
          path: dist/release
      - run: scripts/release package "$GITHUB_REF_NAME" "$IMAGE"
      - run: scripts/release push "$GITHUB_REF_NAME" "$IMAGE"
        env:
          REGISTRY_USER: ${{ github.actor }}
          REGISTRY_PASSWORD: ${{ github.token }}
      - run: scripts/release announce "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
