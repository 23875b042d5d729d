PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
S3_SERVER := .venv/s3/bin/minio
DEMO := runs/demo

.PHONY: install demo test test-cluster lint docs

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
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

test-cluster: $(INSTALLED) $(S3_SERVER)
	$(BIN)/pytest tests/cluster

$(S3_SERVER): | $(INSTALLED)
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/s3 --channel conda-forge minio-server

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED)
	$(BIN)/python docs/job_keys.py > docs/job-keys.md
