name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # On Linux, PyPI's PyTorch brings several gigabytes of CUDA libraries.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
        target: [test]
        include:
          - { os: ubuntu-latest, python: "3.12", target: test }
          - { os: ubuntu-latest, python: "3.13", target: test }
          - { os: ubuntu-latest, python: "3.11", target: lowest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - if: runner.os == 'Windows'
        run: choco install make
      - run: make ${{ matrix.target }}
