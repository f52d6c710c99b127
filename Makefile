# Each target makes the environment that it needs. Python 3.11+ and make are enough.
PYTHON ?= python3
SEEDS ?= 100
BIN := .venv/bin
ENV := .venv/.installed
SAM_ENV := .venv-sam/.installed
SAM := SAM_CLI_TELEMETRY=0 .venv-sam/bin/sam
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: help install demo test soak bench lint format validate build test-built test-arm64 deploy clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-11s %s\n", $$1, $$2}' Makefile

install: $(ENV) ## Create .venv, with the podsteward command in it

demo: $(ENV) ## Reap pods and roll game rooms in a local sandbox
	@$(BIN)/podsteward demo $(ARGS)

test: $(ENV) ## Run the tests; ARGS go to pytest
	$(BIN)/pytest $(ARGS)

soak: $(ENV) ## Run the handlers under injected faults, for SEEDS seeds
	$(BIN)/python -m tests.faults --seeds $(SEEDS) $(ARGS)

bench: $(ENV) ## Measure speed and memory
	$(BIN)/python -m bench $(ARGS)

lint: $(ENV) ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(ENV) ## Fix what ruff can
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

validate: $(SAM_ENV) ## Lint template.yaml
	$(SAM) validate --lint --region us-east-1

build: $(ENV) $(SAM_ENV) ## Run sam build, fetching the SAM CLI and Python 3.13 for it
	python_bin=$$($(BIN)/python -c 'from podsteward.sandbox.binaries import lambda_python; print(lambda_python().parent)') \
		&& PATH="$$python_bin:$$PATH" $(SAM) build

test-built: build ## Run each handler from the built artifacts, under Lambda's runtime client
	$(BIN)/pytest -m built $(ARGS)

test-arm64: build ## The same for the arm64 build; on x86-64 it needs qemu-user-static
	LAMBDA_MACHINE=aarch64 $(BIN)/pytest -m built $(ARGS)

deploy: build ## Build, then run sam deploy --guided
	$(SAM) deploy --guided $(ARGS)

clean: ## Remove the environments and the build
	rm -rf .venv .venv-sam .aws-sam dist

$(ENV): requirements-dev.txt shared/requirements.txt shared/requirements-expressions.txt shared/requirements-grpc.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.13 ...")'
	@echo "Installing into .venv (about a minute, once)"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python $(PIP_INSTALL) --requirement requirements-dev.txt
	@$(BIN)/python $(PIP_INSTALL) --no-build-isolation --editable '.[sandbox]'
	@touch $@

$(SAM_ENV): requirements-sam.txt
	@echo "Installing the SAM CLI into .venv-sam (about a minute, once)"
	@$(PYTHON) -m venv .venv-sam
	@echo '*' > .venv-sam/.gitignore
	@.venv-sam/bin/python $(PIP_INSTALL) --requirement requirements-sam.txt
	@touch $@
