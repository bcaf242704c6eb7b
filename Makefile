# Each target does its own set-up. It needs only Python 3.11 or later.
PYTHON ?= python3
UV := .tools/uv/bin/uv

.PHONY: demo test lint

demo: $(UV)
	$(UV) run --frozen --no-dev edge-agent demo $(ARGS)

test: $(UV)
	$(UV) run --frozen --extra all pytest -n 3 --dist worksteal $(ARGS)

lint: $(UV)
	$(UV) sync --locked --extra all
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
