# Programs for tests, linters and benchmarks. The Python ones are the `dev` group of pyproject.toml.
name: rpsm
channels:
  - conda-forge
dependencies:
  - postgresql
  - r-matchit
  - r-sandwich
  - r-marginaleffects
  - r-survival
  - r-survey
  - r-lintr
  - r-testthat
