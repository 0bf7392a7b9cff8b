name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: debian:12
      # The tests make namespaces and mounts, and start Podman and Slurm.
      options: --privileged --init
    steps:
      - name: Install the compilers
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends build-essential bzip2 ca-certificates curl git python3-venv zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/caravan
            target
          key: ci-${{ hashFiles('Cargo.lock', '.ci/**', 'scripts/build-env.sh') }}
      - run: .ci/run
