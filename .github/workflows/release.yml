# The slow checks, which a release must pass. docs/testing.md describes them.
name: Release checks

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always
  # The oldest compiler that is supported.
  RUSTUP_TOOLCHAIN: "1.94"

jobs:
  task:
    name: ${{ matrix.task }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - task: install
          - task: manual
          - task: accuracy --step 61
          - task: sanitize
            needs: sudo apt-get update && sudo apt-get install -y valgrind
          - task: stress
            needs: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          - task: deny --advisories
            needs: cargo install --locked cargo-deny
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot fetch from a shallow clone.
          fetch-depth: 0
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --profile minimal
      - if: matrix.needs
        run: ${{ matrix.needs }}
      - run: cargo xtask ${{ matrix.task }}
