# Every target builds what it needs: a virtual environment in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: report test test-lowest lint bench bench-save bench-compare bench-check docs publish publish-check

report: .venv/runtime
	$(BIN)/depbench run quick

# The first run keeps Numba's compiler off, so it covers hsic in plain PyTorch. The second covers the fused kernels.
# Each worker has one thread, or scikit-learn's and NumPy's would fight over the cores.
test: export OMP_NUM_THREADS = 1
test: export OPENBLAS_NUM_THREADS = 1
test: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile
	NUMBA_DISABLE_JIT=0 $(BIN)/pytest tests/estimators -k "(fused or hsic) and not (hyppo or memory or false_positive)"

# The same tests with each dependency at the lower bound that pyproject.toml declares, in an environment of its own.
# It lacks the extras embeddings and integrations, which need newer libraries than depbench does. Their tests skip.
test-lowest: export OMP_NUM_THREADS = 1
test-lowest: export OPENBLAS_NUM_THREADS = 1
test-lowest: .venv-lowest/dev
	.venv-lowest/bin/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p depbench
	$(BIN)/lint-imports

# BENCH takes more pytest options, such as BENCH='-k hsic'. GATE= compares without failing.
TIMED = $(BIN)/pytest tests/perf --benchmark-enable --benchmark-timer=time.process_time --benchmark-columns=min,median
GATE = --benchmark-compare-fail=min:50%

bench: .venv/dev
	$(TIMED) $(BENCH)

bench-save: .venv/dev
	$(TIMED) --benchmark-save=baseline $(BENCH)

bench-compare: .venv/dev
	$(TIMED) --benchmark-compare $(GATE) $(BENCH)

# Shows that both tools still work, and judges no timing. asv runs one case of each class, but not the large ones.
ONCE = -q -k 'estimate and hsic' --benchmark-max-time=0.01 --benchmark-storage=.benchmarks/check
bench-check: .venv/dev
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv check --python=same
	$(BIN)/asv run --python=same --quick --dry-run --show-stderr \
		-b "'hsic'(, 'gaussian'|, 100|, 'weighted')?\)" -b "'dsf-h'" -b "Fairness.*'hsic', 1\)" \
		-b "time_.*'adaptive', 1\)" -b Echo -b "Pc.*'200x4'"
	rm -rf .benchmarks/check
	$(MAKE) bench-save BENCH="$(ONCE)"
	$(MAKE) bench-compare BENCH="$(ONCE)" GATE=

docs: .venv/dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs
	@echo "Open build/docs/index.html"

# After scripts/republish: rebuild what is committed beside the records.
publish: .venv/runtime
	set -e; for folder in $(dir $(wildcard results/*/run.json)); do \
		$(BIN)/depbench report $$folder; \
		gzip -9 -n -c $${folder}results.csv > $${folder}results.csv.gz; \
	done
	$(BIN)/python -m depbench.reports.evidence results > depbench/measurement/evidence.csv
	$(BIN)/depbench leaderboard --out build/leaderboard
	cp build/leaderboard/leaderboard.html results/
	cp build/leaderboard/accuracy-against-time.png results/gaussian/figures/gaussians.png docs/figures/

# Fails if today's code would not make the records in results/. Any change to an estimator does that, so it is for a
# release and not for CI. It needs the data sets that the published runs had.
publish-check: .venv/runtime
	$(BIN)/python -m depbench.experiments.staleness results

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "depbench needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml setup.py constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml setup.py constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev,docs,peers,embeddings,integrations]'
	touch .venv/runtime $@

.venv-lowest/dev: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) scripts/lower-bounds > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet -c .venv-lowest/constraints.txt -e '.[dev,peers]'
	touch $@
