name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/package.sh
      - name: Check that the tag is the version
        run: test -f "target/dist/caravan-${GITHUB_REF_NAME#v}-x86_64-linux.tar.gz"
      - name: Install it on the oldest glibc that it is built for
        run: |
          docker run --rm --volume "$PWD:/source:ro" --workdir /source rockylinux:8 \
            sh install.sh --archive target/dist/*.tar.gz
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/* install.sh
