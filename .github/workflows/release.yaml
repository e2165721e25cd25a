name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yaml
  build:
    needs: test
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: The tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - if: runner.os == 'Linux'
        name: The Helm that the tests use, in place of the runner's
        run: |
          archive=helm-v4.2.0-linux-$(dpkg --print-architecture).tar.gz
          cd "$RUNNER_TEMP"
          curl --fail --silent --show-error --remote-name-all "https://get.helm.sh/$archive"{,.sha256sum}
          sha256sum --check "$archive.sha256sum"
          mkdir helm && tar -xzf "$archive" -C helm --strip-components=1
          echo "$RUNNER_TEMP/helm" >> "$GITHUB_PATH"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq && sudo apt-get install -qq buildah
          sudo env "PATH=$PATH" "HOME=$HOME" make dist
      - if: runner.os == 'macOS'
        run: |
          cargo build --release --locked --bin kvtls
          mkdir target/dist
          tar -czf "target/dist/kvtls-${GITHUB_REF_NAME#v}-macos-$(uname -m).tar.gz" LICENSE -C target/release kvtls
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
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
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: built
      # Both Linux jobs make the chart, and one copy is kept.
      - run: mkdir dist && for folder in built/*; do cp "$folder"/* dist; done && cd dist && sha256sum kvtls-* > SHA256SUMS
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-path: dist/*
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
