PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/lm_eval --model hf-mless --model_args pretrained=HuggingFaceTB/SmolLM2-360M-Instruct \
		--tasks starter_mless --apply_chat_template --batch_size auto --gen_kwargs max_gen_toks=256 \
		--log_samples --output_path results/
	$(BIN)/mless-report results/

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
