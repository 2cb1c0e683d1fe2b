# Builds a port's trials once, splits them over workers, and makes one certificate of their results.
# For a port of your own, set PORT to its folder, and take the command from shadowtest's repository.
name: shadow

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PORT: ports/vault
  SHADOWTEST_MUTANTS: "100"

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2
      - uses: taiki-e/install-action@v2
        with:
          tool: cargo-nextest
      - run: cargo nextest archive --manifest-path "$PORT/Cargo.toml" --test shadow --archive-file trials.tar.zst
      - run: cargo install --locked --path cli --root . --target-dir target
      - uses: actions/upload-artifact@v4
        with:
          name: build
          path: |
            trials.tar.zst
            bin/shadowtest

  work:
    needs: build
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        part: [1, 2, 3]
    env:
      PART: ${{ matrix.part }}/${{ strategy.job-total }}
      SHADOWTEST_RESULTS: results
    steps:
      - uses: actions/checkout@v5
      - uses: taiki-e/install-action@v2
        with:
          tool: cargo-nextest
      - uses: actions/download-artifact@v4
        with:
          name: build
      # A surviving mutant lowers the score and is no failure, so the certificate has the last word.
      - run: pipx install z3-solver==5.5.0.0
      - run: cargo nextest run --profile ci --archive-file trials.tar.zst --workspace-remap . --partition "hash:$PART"
        continue-on-error: true
      - uses: actions/upload-artifact@v4
        with:
          name: worker-${{ matrix.part }}
          path: |
            results
            target/nextest/ci/junit.xml

  certify:
    needs: work
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v4
        with:
          path: gathered
      - run: sudo install gathered/build/bin/shadowtest /usr/local/bin
      - run: shadowtest certify --config "$PORT/shadowtest.toml" --results gathered
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: certificate
          path: certificate.*
