# Each target builds the virtual environment that it needs, with nothing but Python 3.11+.
PYTHON ?= python3
PORT ?= 8000
# The tests mostly wait for other processes, so workers may outnumber cores.
WORKERS ?= 4

EXTRAS := celery,holidays,metrics,solar,tasks
QUICK := not (slow or services or postgresql or browser or packaging)

.PHONY: help demo screenshots test lint docs bench

help:
	@echo "make demo         the example shop's admin and scheduler (PORT=$(PORT))"
	@echo "make test         the quick tests that need no service, on SQLite (ARGS go to pytest)"
	@echo "make lint         ruff, mypy, import-linter and a check for missing migrations"
	@echo "make docs         the manual as a site, in build/docs; a broken link fails it"
	@echo "make bench        the benchmarks; needs PostgreSQL, MariaDB and Redis"
	@echo "make screenshots  the pictures of the admin in docs/images; needs Chromium"

demo: .venv-demo/.installed
	@.venv-demo/bin/python example_project/manage.py demo --port $(PORT)

test: .venv/.installed
	TEST_DATABASE_URL=sqlite://:memory: .venv/bin/pytest -n $(WORKERS) -m "$(QUICK)" $(ARGS)

lint: .venv/.installed-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python -m django makemigrations --check --dry-run --settings tests.project.settings
	DATABASE_URL=sqlite://:memory: .venv/bin/python example_project/manage.py makemigrations --check --dry-run

docs: .venv-docs/.installed
	.venv-docs/bin/mkdocs build
	@echo "Open build/docs/index.html. Its search needs a server: .venv-docs/bin/mkdocs serve"

bench: .venv-bench/.installed
	.venv-bench/bin/python -m tests.benchmarks.suite $(ARGS)

screenshots: .venv/.installed
	.venv/bin/python -m tests.screenshots $(ARGS)

.PRECIOUS: %/.created
%/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv --clear $*
	$*/bin/python -m pip install --quiet "uv>=0.7"
	@touch $@

# uv, since the pip that comes with Python 3.11 knows no dependency groups.
INSTALL = $(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)

.venv-demo/.installed: .venv-demo/.created pyproject.toml Makefile
	$(INSTALL) --editable ".[holidays,testing]"
	@touch $@

.venv/.installed: .venv/.created pyproject.toml
	$(INSTALL) --editable ".[$(EXTRAS)]" --group test --group peers
	@touch $@

.venv/.installed-lint: .venv/.installed
	$(INSTALL) --group lint --group peers
	@touch $@

# mysqlclient needs a C compiler, pkg-config and MariaDB's headers.
.venv/.installed-databases: .venv/.installed
	$(INSTALL) --group databases
	@touch $@

# Django uses psycopg2 only where psycopg 3 is not installed.
.venv-psycopg2/.installed: .venv-psycopg2/.created pyproject.toml
	$(INSTALL) --editable ".[$(EXTRAS)]" --group test psycopg2-binary
	@touch $@

# The newest Django, which needs a PYTHON of 3.12 or newer.
.venv-newest/.installed: .venv-newest/.created pyproject.toml
	$(INSTALL) --upgrade-package django --editable ".[celery,holidays,metrics,solar]" --group test --group databases
	@touch $@

# The lowest versions that pyproject.toml allows, with current test tools around them.
.venv-lowest/.installed: .venv-lowest/.created pyproject.toml
	$(INSTALL) --resolution lowest-direct --requirements pyproject.toml --all-extras
	$(INSTALL) --editable . --group test --group databases
	@touch $@

# Django 6 in a project whose tasks and worker are still built on the backport.
.venv-backport/.installed: .venv-backport/.created pyproject.toml
	$(INSTALL) --editable ".[celery,tasks]" --group test "django>=6,<6.1" "django-tasks-db==0.12.*"
	@touch $@

.venv-docs/.installed: .venv-docs/.created pyproject.toml
	$(INSTALL) --group docs
	@touch $@

.venv-bench/.installed: .venv-bench/.created pyproject.toml
	$(INSTALL) --editable . --group bench
	@touch $@
