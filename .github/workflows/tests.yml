name: Tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      CARGO_INCREMENTAL: 0
    steps:
      - uses: actions/checkout@v4
      # The compiler's messages in the derive's tests are those of this release.
      - run: rustup toolchain install 1.95.0 --profile minimal
      # The benchmarks read clocks that only Unix has, and have no tests.
      - run: cargo +1.95.0 test --workspace --exclude qwp-benches --no-fail-fast
