name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: 0
  # Clippy's lints depend on the compiler.
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  xtask:
    name: xtask ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        command: [lint, test, test --peers, test --cblas, test --python, test --cuda-sim, test --mpi, package, sanitize, cross]
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask ${{ matrix.command }}
