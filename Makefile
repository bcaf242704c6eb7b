# Each target does its own set-up. It needs only Python 3.11 or later.
PYTHON ?= python3
UV := .tools/uv/bin/uv

.PHONY: demo test lint oracles

demo: $(UV)
	$(UV) run --frozen --no-dev edge-agent demo $(ARGS)

# Half of the tests' time goes in waiting for real processes, so it takes five workers to keep two cores busy.
# Each takes a whole file at a time, in the order of tests/conftest.py, so that a file's fixtures are made once.
test: $(UV)
	$(UV) run --frozen --extra all pytest -n 5 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(UV)
	$(UV) sync --locked --extra all
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Independent implementations that some tests compare with. Their pins clash with ours, so each has its own environment.
oracles: $(UV)
	$(UV) venv --quiet --allow-existing .tools/pysparkplug
	$(UV) pip install --quiet -p .tools/pysparkplug pysparkplug==0.6.1
	$(UV) venv --quiet --allow-existing .tools/oracles
	$(UV) pip install --quiet -p .tools/oracles scikit-learn==1.6.1 sklvq==0.1.2 pandas
	$(UV) pip install --quiet -p .tools/oracles --no-deps pusion==0.2.0

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
