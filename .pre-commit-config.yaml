# The hooks call nox, so that they use the same tools and versions as CI.
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff
        entry: ci/nox -s lint
        language: system
        types_or: [python, toml, markdown]
        pass_filenames: false
        stages: [pre-commit]
      - id: typecheck
        name: mypy
        entry: ci/nox -s typecheck
        language: system
        files: ^packages/.*/src/|pyproject\.toml$
        pass_filenames: false
        stages: [pre-push]
