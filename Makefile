PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo gpu test test-all lint install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/mless-run --config examples/recipes/demo.yaml

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# DATA is a folder with math500.jsonl and qwen_responses.jsonl.
gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'this needs a CUDA device'"
	$(BIN)/pytest tests/decoding/test_cuda.py
	$(BIN)/python benchmarks/gpu.py $(DATA) --shape 1.5b
	$(BIN)/python benchmarks/gpu.py $(DATA) --shape 7b

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
