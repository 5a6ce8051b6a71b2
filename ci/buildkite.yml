# Written by: accelerator-matrix pipeline buildkite --nox ci/nox --session lint --session typecheck --emulate rocm-spawn --emulate cuda-fork --output ci/buildkite.yml
steps:
  - label: lint
    commands:
      - ci/nox -s lint
    agents:
      queue: default
  - label: typecheck
    commands:
      - ci/nox -s typecheck
    agents:
      queue: default
  - label: cpu-fork
    commands:
      - ci/nox -s cpu-fork
    agents:
      queue: default
    artifact_paths: reports/*.xml
  - label: cpu-spawn
    commands:
      - ci/nox -s cpu-spawn
    agents:
      queue: default
    artifact_paths: reports/*.xml
  - label: cuda-fork
    commands:
      - ci/nox -s cuda-fork
    agents:
      queue: cuda
    artifact_paths: reports/*.xml
  - label: cuda-spawn
    commands:
      - ci/nox -s cuda-spawn
    agents:
      queue: cuda
    artifact_paths: reports/*.xml
  - label: rocm-fork
    commands:
      - ci/nox -s rocm-fork
    agents:
      queue: rocm
    artifact_paths: reports/*.xml
  - label: rocm-spawn
    commands:
      - ci/nox -s rocm-spawn
    agents:
      queue: rocm
    artifact_paths: reports/*.xml
  - label: xpu-fork
    commands:
      - ci/nox -s xpu-fork
    agents:
      queue: xpu
    artifact_paths: reports/*.xml
  - label: xpu-spawn
    commands:
      - ci/nox -s xpu-spawn
    agents:
      queue: xpu
    artifact_paths: reports/*.xml
  - label: rocm-spawn-emulated
    commands:
      - ci/nox -s rocm-spawn -- --emulate
    agents:
      queue: default
    artifact_paths: reports/*.xml
  - label: cuda-fork-emulated
    commands:
      - ci/nox -s cuda-fork -- --emulate
    agents:
      queue: default
    artifact_paths: reports/*.xml
  - wait: null
    continue_on_failure: true
  - label: summary
    commands:
      - buildkite-agent artifact download 'reports/*.xml' .
      - ci/nox -s summary
    agents:
      queue: default
