# Every target does its own set-up under build/. Choose an interpreter with PYTHON=, and pass
# options to pytest with ARGS=.
PYTHON ?= python3
OUT := build/$(shell $(PYTHON) -c 'import platform; print(platform.python_version())')
SOURCES := pyproject.toml setup.py _sandbox_vfs_command.py $(sort $(shell find build_support vfs -name '*.py' -o -name '*.[jt]s' -o -name py.typed))
SOAKED := tests/properties tests/security/test_races.py tests/util/test_merge.py
INSTALL := -m pip install -qq --constraint constraints.txt

# A wheel that was built without a C compiler is tagged "any".
VFS_EXPECT_COMPILED ?= $(shell ls $(OUT)/wheel | grep -cv -e '-any.whl')

# Keeps the checkout off sys.path, in subprocesses too, so that the installed wheel is imported.
export PYTHONSAFEPATH := 1

.PHONY: demo test test-source test-wheel soak coverage lint bench scale wheel clean FORCE
.PRECIOUS: $(OUT)/%/ready
.DELETE_ON_ERROR:

demo: $(OUT)/build/installed
	@echo "==> Running examples/quickstart.py"
	@$(OUT)/build/bin/python examples/quickstart.py

# The slow tests run only on the wheel.
test: SOURCE_ARGS = -m "not programs and not slow"
test: test-source test-wheel

test-source: $(OUT)/test/ready
	VFS_EXPECT_COMPILED=0 PYTHONPATH="$(CURDIR)" $(OUT)/test/bin/pytest -q -n auto $(SOURCE_ARGS) $(ARGS)

test-wheel: $(OUT)/test/installed
	VFS_EXPECT_COMPILED=$(VFS_EXPECT_COMPILED) $(OUT)/test/bin/pytest -q -n auto $(ARGS)

soak: $(OUT)/test/installed
	VFS_SOAK=1 $(OUT)/test/bin/pytest -q -n auto -rP --hypothesis-profile=soak $(SOAKED) $(ARGS)

coverage: $(OUT)/test/ready
	PYTHONPATH="$(CURDIR)" $(OUT)/test/bin/coverage run -m pytest -q $(ARGS)
	$(OUT)/test/bin/coverage combine -q
	$(OUT)/test/bin/coverage report

lint: $(OUT)/lint/ready
	$(OUT)/lint/bin/ruff check .
	$(OUT)/lint/bin/ruff format --check .
	$(OUT)/lint/bin/mypy
	$(OUT)/lint/bin/lint-imports --no-logo

bench: $(OUT)/bench/installed
	$(OUT)/bench/bin/pytest benchmarks $(ARGS)

scale: $(OUT)/build/installed
	$(OUT)/build/bin/python benchmarks/scale.py $(ARGS)

wheel: $(OUT)/wheel

clean:
	rm -rf build *.egg-info

# One virtual environment for each dependency group in pyproject.toml.
$(OUT)/%/ready: pyproject.toml constraints.txt
	@echo "==> Creating $(@D) with the dependency group '$*'"
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is required: set PYTHON=")'
	@$(PYTHON) -m venv --clear $(@D)
	@$(@D)/bin/python $(INSTALL) pip
	@$(@D)/bin/python $(INSTALL) --group $*
	@touch $@

$(OUT)/%/installed: $(OUT)/%/ready $(OUT)/wheel
	@echo "==> Installing the wheel into $(@D)"
	@$(@D)/bin/python $(INSTALL) --force-reinstall $(OUT)/wheel/*.whl
	@touch $@

$(OUT)/wheel: $(OUT)/checksums | $(OUT)/build/ready
	@echo "==> Building the wheel. Compiling it takes about a minute on two cores"
	@rm -rf $@
	@$(OUT)/build/bin/pyproject-build --wheel -Cquiet=true --outdir $@

# Unlike a timestamp, this also notices a deleted file.
$(OUT)/checksums: FORCE
	@mkdir -p $(@D)
	@cksum $(SOURCES) | cmp -s - $@ || cksum $(SOURCES) > $@
