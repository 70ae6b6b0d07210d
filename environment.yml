# What users need. conda supplies Python and R; pip supplies the libraries that pyproject.toml lists.
name: rpsm
# No `nodefaults`: recent conda fetches it as a channel, which fails behind a mirror.
channels:
  - conda-forge
dependencies:
  - python=3.15
  - r-base=4.5
  - r-optmatch>=0.10.8
  - r-processx
  - r-jsonlite
  - r-generics
  - r-nanoparquet
  - pip>=25.1
  - pip:
      - --editable .[postgres]
