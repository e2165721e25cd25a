name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq && sudo apt-get install -qq buildah
          command -v helm || sudo snap install helm --classic
          sudo env "PATH=$PATH" "HOME=$HOME" make dist
      - if: runner.os == 'macOS'
        run: |
          cargo build --release --locked --bin kvtls
          mkdir target/dist
          tar -czf "target/dist/kvtls-${GITHUB_REF_NAME#v}-macos-$(uname -m).tar.gz" LICENSE -C target/release kvtls
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/kvtls-*
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: built
      # Both Linux jobs make the chart, and one copy is kept.
      - run: mkdir dist && for folder in built/*; do cp "$folder"/* dist; done && cd dist && sha256sum kvtls-* > SHA256SUMS
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: dist/kvtls-*
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
