VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/.installed
S3_SERVER := .venv/s3/bin/minio
MLFLOW_SERVER := .venv/mlflow/bin/mlflow
DEMO := runs/demo
IMAGE ?= sessionrank
IS_RIGHT := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null

.PHONY: install demo test test-slow test-cluster servers lint docs image

install: $(INSTALLED)

$(INSTALLED): .python-version pyproject.toml constraints.txt
	@$(PYTHON) $(IS_RIGHT) || { \
	  echo "sessionrank needs Python $(VERSION), the newest that Ray has a build for, and '$(PYTHON)' is not that."; \
	  echo "Get it with 'uv python install $(VERSION)', 'pyenv install $(VERSION)', 'brew install python@$(VERSION)' or from python.org."; \
	  echo "If it is not on your PATH as python$(VERSION), run: make PYTHON=/path/to/python$(VERSION) $(MAKECMDGOALS)"; \
	  exit 1; } >&2
	@$(BIN)/python $(IS_RIGHT) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	rm -rf $(DEMO)
	$(BIN)/sessionrank simulate $(DEMO)/shop.csv --catalogue $(DEMO)/items.csv
	$(BIN)/sessionrank run data.path=$(DEMO)/shop.csv data.items=$(DEMO)/items.csv 'data.item_columns.text=[]' --out $(DEMO)/run
	echo '{"items": ["sku-1", {"id": "sku-7", "event": "addtocart"}], "k": 5}' > $(DEMO)/request.jsonl
	$(BIN)/sessionrank predict $(DEMO)/run $(DEMO)/request.jsonl --out $(DEMO)/reply.jsonl
	@cat $(DEMO)/reply.jsonl

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m 'not slow'

test-slow: $(INSTALLED) $(S3_SERVER)
	$(BIN)/pytest -m slow

test-cluster: $(INSTALLED) $(S3_SERVER)
	$(BIN)/pytest tests/cluster

$(S3_SERVER): | $(INSTALLED)
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/s3 --channel conda-forge minio-server

# The server asks for an older pyarrow than ours, so it has an environment of its own.
$(MLFLOW_SERVER): | $(INSTALLED)
	$(PYTHON) -m venv .venv/mlflow
	.venv/mlflow/bin/pip install --quiet "$$(grep '^mlflow-skinny' constraints.txt | sed 's/-skinny//')"

servers: $(S3_SERVER) $(MLFLOW_SERVER)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED)
	$(BIN)/python docs/job_keys.py > docs/job-keys.md

image:
	docker build --build-arg PYTHON=$(VERSION) --tag $(IMAGE) .
