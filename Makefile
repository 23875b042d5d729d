PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO := runs/demo

.PHONY: install demo test lint docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	rm -rf $(DEMO)
	$(BIN)/sessionrank simulate $(DEMO)/shop.csv
	$(BIN)/sessionrank run data.path=$(DEMO)/shop.csv --out $(DEMO)/run
	echo '{"items": ["sku-1", "sku-7"], "k": 5}' > $(DEMO)/request.jsonl
	$(BIN)/sessionrank predict $(DEMO)/run $(DEMO)/request.jsonl --out $(DEMO)/reply.jsonl
	@cat $(DEMO)/reply.jsonl

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED)
	$(BIN)/python docs/job_keys.py > docs/job-keys.md
