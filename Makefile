# Every target builds what it needs: a virtual environment in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: report test lint bench publish

report: .venv/runtime
	$(BIN)/depbench run quick

test: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p depbench
	$(BIN)/lint-imports

bench: .venv/dev
	$(BIN)/pytest tests/perf --benchmark-enable

# After `depbench run SUITE --out results/SUITE`: rebuild what is committed beside the records.
publish: .venv/runtime
	set -e; for folder in results/*/; do \
		$(BIN)/depbench report $$folder; \
		gzip -9 -n -c $${folder}results.csv > $${folder}results.csv.gz; \
	done
	$(BIN)/python -m depbench.reports.truth.evidence results/gaussian > depbench/analysis/evidence.csv
	cp results/gaussian/figures/convergence-samples.png results/fairness/figures/frontier-odds.png \
		results/dsf/figures/dsf-frontier-mnist-rot.png docs/figures/

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "depbench needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev,peers]'
	touch .venv/runtime $@
