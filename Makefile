# `make demo` and `make test` build the environment in .conda first.

ENV := $(CURDIR)/.conda
BIN := .conda/bin
MANAGER ?= $(firstword $(foreach name,micromamba mamba conda,$(if $(shell command -v $(name)),$(name))) \
	$(MAMBA_EXE) $(CONDA_EXE))
export PATH := $(ENV)/bin:$(PATH)
export CONDA_ALWAYS_YES := true
export MAMBA_ALWAYS_YES := true
export CONDA_CHANNEL_PRIORITY := strict
export MAMBA_CHANNEL_PRIORITY := strict
unexport R_HOME R_LIBS
# The bridge uses ABI mode, in which pip builds rpy2 without R or a compiler.
export RPY2_CFFI_MODE := ABI

# conda-forge has no Arm build of optmatch. Apple silicon runs the Intel one through Rosetta.
ifeq ($(shell uname -sm),Darwin arm64)
export CONDA_SUBDIR := osx-64
export MAMBA_PLATFORM := osx-64
endif

.PHONY: demo test coverage lint docs bench env dev

demo: env
	$(BIN)/rpsm demo

test: .conda/.dev
	$(BIN)/pytest -n 2

coverage: .conda/.dev
	$(BIN)/pytest -n 2 --cov --cov-report=term --cov-report=html

lint: .conda/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/Rscript --vanilla .ci/lint.R

# A full rebuild, because Sphinx repeats no warning for an unchanged page.
docs: .conda/.dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site

# `make bench SKELETON=directory` uses those tables instead of generated ones.
bench: .conda/.dev .conda/.peers
	$(BIN)/python benchmarks/run.py --peer-python $(ENV)/peers/bin/python \
		$(if $(SKELETON),--skeleton "$(SKELETON)") $(PARTS)

env: .conda/.r

dev: .conda/.dev

.conda/.packages: environment.yml pyproject.toml
	@test -n "$(MANAGER)" || { echo "Install micromamba, mamba or conda, then run make again." \
		"Miniforge (https://conda-forge.org/download/) gives both mamba and conda." >&2; exit 1; }
	@test "$$(uname -sm)" != "Linux aarch64" || { echo "conda-forge has no Arm build of optmatch." \
		"See docs/install.md for the route through CRAN." >&2; exit 1; }
	@test "$$(uname -sm)" != "Darwin arm64" || arch -x86_64 /usr/bin/true || { echo "optmatch needs" \
		"Rosetta here. Run: softwareupdate --install-rosetta" >&2; exit 1; }
	"$(MANAGER)" env $(if $(wildcard .conda/conda-meta),update,create) -q -p "$(ENV)" -f environment.yml
	@touch $@

.conda/.r: .conda/.packages $(wildcard R/rpsmbridge/[DN]* R/rpsmbridge/R/* R/rpsmbridge/man/*)
	$(BIN)/R CMD INSTALL -l .conda/lib/R/library R/rpsmbridge
	@touch $@

.conda/.peers: .conda/.packages
	$(BIN)/python -m venv --system-site-packages $(ENV)/peers
	$(ENV)/peers/bin/python -m pip install -q --group peers
	@touch $@

.conda/.dev: .conda/.packages environment-dev.yml | env
	"$(MANAGER)" env update -q -p "$(ENV)" -f environment-dev.yml
	$(BIN)/python -m pip install -q --group dev
	@touch $@
