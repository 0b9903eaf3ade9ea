VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= python3

# The peers that the tests and benchmarks use send usage reports unless told not to.
export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo test test-torch lint clean

demo: $(VENV)/.installed
	mkdir -p build
	$(BIN)/python examples/transformer_block.py build/block.onnx
	$(BIN)/irc-opt build/block.onnx -o build/small.onnx --verify
	$(BIN)/irc-run build/small.onnx --shape 'tokens[1,128,256]' --bench

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -q -n auto

test-torch: $(VENV)/.installed-test $(VENV)/.installed-torch
	$(BIN)/python -m pytest -q tests/test_torch.py

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf build $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
