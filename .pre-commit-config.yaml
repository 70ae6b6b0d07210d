# The hooks run the programs that `make dev` installs in .conda, so their versions match `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .conda/bin/ruff check --fix --force-exclude
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .conda/bin/ruff format --force-exclude
        language: unsupported
        types: [python]
      - id: import-contracts
        name: import contracts
        entry: .conda/bin/lint-imports
        language: unsupported
        types: [python]
        pass_filenames: false
      - id: lintr
        name: lintr
        entry: .conda/bin/Rscript --vanilla .ci/lint.R
        language: unsupported
        types: [r]
        pass_filenames: false
