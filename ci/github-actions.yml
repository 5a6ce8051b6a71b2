# Written by: accelerator-matrix pipeline github --nox ci/nox --session lint --session typecheck --emulate rocm-spawn --emulate cuda-fork --output ci/github-actions.yml
name: matrix
"on":
  push:
    branches:
      - main
  pull_request: null
permissions:
  contents: read
jobs:
  session:
    name: "${{ matrix.name }}"
    runs-on: "${{ matrix.runner }}"
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: lint
            arguments: "-s lint"
            runner: ubuntu-latest
          - name: typecheck
            arguments: "-s typecheck"
            runner: ubuntu-latest
          - name: cpu-fork
            arguments: "-s cpu-fork"
            runner: ubuntu-latest
          - name: cpu-spawn
            arguments: "-s cpu-spawn"
            runner: ubuntu-latest
          - name: cuda-fork
            arguments: "-s cuda-fork"
            runner:
              - self-hosted
              - cuda
          - name: cuda-spawn
            arguments: "-s cuda-spawn"
            runner:
              - self-hosted
              - cuda
          - name: rocm-fork
            arguments: "-s rocm-fork"
            runner:
              - self-hosted
              - rocm
          - name: rocm-spawn
            arguments: "-s rocm-spawn"
            runner:
              - self-hosted
              - rocm
          - name: xpu-fork
            arguments: "-s xpu-fork"
            runner:
              - self-hosted
              - xpu
          - name: xpu-spawn
            arguments: "-s xpu-spawn"
            runner:
              - self-hosted
              - xpu
          - name: rocm-spawn-emulated
            arguments: "-s rocm-spawn -- --emulate"
            runner: ubuntu-latest
          - name: cuda-fork-emulated
            arguments: "-s cuda-fork -- --emulate"
            runner: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: ci/nox ${{ matrix.arguments }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: junit-${{ matrix.name }}
          path: reports/*.xml
          if-no-files-found: ignore
  summary:
    needs: session
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v8
        with:
          pattern: junit-*
          path: reports
          merge-multiple: true
      - run: ci/nox -s summary
