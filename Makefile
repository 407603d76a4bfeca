# Every target sets up what it needs, from just Python 3.15 and make.
PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --build-constraint constraints.txt

.PHONY: demo test test-all lint format schemas reference bench simulation live-schedule screenshot promptfoo real-model real-conversation real-embeddings fixtures constraints

demo: .venv/.installed  ## Run this repository's suites offline and write the report.
	@$(BIN)/evallanes run --lane chaos --case refund
	@echo
	@$(BIN)/evallanes run

test: .venv/.dev-installed  ## Run the tests. Tests with missing dependencies are skipped, unless CI is set.
	$(BIN)/pytest --numprocesses auto --dist worksteal -m 'not slow' $(ARGS)

test-all:  ## Also run the tests and variants that are too slow for every commit.
	EVALLANES_TEST_ALL=1 $(MAKE) test ARGS='-m "" $(ARGS)'

lint: .venv/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.dev-installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

schemas: reference  ## Rewrite the JSON Schemas in spec/ from the models, and the reference with them.
	$(BIN)/python -m evallanes.schemas spec

reference: .venv/.installed  ## Rewrite docs/reference/commands.md and keys.md from the parsers and the models.
	$(BIN)/python scripts/reference.py

bench: .venv/.dev-installed  ## Time everything in bench/, or only ONLY="runs gateway".
	$(BIN)/python -m bench $(ONLY)

simulation: .venv/.dev-installed  ## Simulate the error rates of experiments' verdicts.
	$(BIN)/python -m bench decisions

live-schedule: .venv/.dev-installed  ## Run lanes/live.yaml with the real agent programs and a mock provider.
	scripts/install-agents
	$(BIN)/python -m bench.live_schedule $(ARGS)

screenshot: .venv/.dev-installed  ## Regenerate the report screenshot in the README.
	scripts/screenshot

promptfoo: .venv/.dev-installed  ## Run real promptfoo on loopback, freeze its results and compare the import with them.
	scripts/promptfoo-oracle
	$(BIN)/pytest tests/promptfoo/test_differential.py

real-model: .venv/.installed  ## Run 50 questions of GSM8K=path/to/test.jsonl against a small local model.
	scripts/real-model "$(GSM8K)"

real-conversation: .venv/.installed  ## Record and replay one simulated conversation on a small local model.
	scripts/real-conversation

real-embeddings: .venv/.installed  ## Run the `similar` check on real MiniLM embeddings. Needs python3.14.
	scripts/real-embeddings

fixtures: .venv/.dev-installed  ## Capture the real agent programs' streams into evals/ again.
	scripts/capture-streams

constraints:  ## Pin the latest release of every dependency in constraints.txt.
	$(PYTHON) -m venv --clear .venv-latest
	.venv-latest/bin/pip install --quiet --editable '.[dev]'
	{ echo '# Written by `make constraints`.'; .venv-latest/bin/pip freeze --exclude-editable; } >constraints.txt
	rm -rf .venv-latest

.venv/.installed: pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[reference]'
	@touch $@

# The tests import a small part of these packages, and Python compiles that part on first use.
.venv/.dev-installed: .venv/.installed
	$(INSTALL) --no-compile --editable '.[dev]'
	@touch $@
