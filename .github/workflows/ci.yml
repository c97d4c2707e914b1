name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests run the examples of earlier releases.
      - uses: mamba-org/setup-micromamba@v2 # For ONNX Runtime's headers and clang-tidy.
        with:
          init-shell: none
      - name: Install CUDA's headers, which the back end and its tests on a stub driver need
        run: source scripts/common.sh && { has_cuda_toolkit || need_cuda_13; }
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-15, macos-26]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/test
      - run: .venv/bin/pip install mlx
        if: ${{ !cancelled() }}
      - run: scripts/check_metal_on_macos
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: metal-report-${{ matrix.system }}
          path: build/metal-report.md
