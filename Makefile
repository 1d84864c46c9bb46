MODELS ?= mobile
PYTEST = $(BIN)/pytest --numprocesses 2 --dist loadgroup
BIN := .venv/bin
VENV := .venv/pyvenv.cfg
DEV_PACKAGES := .venv/.installed
WEB_PACKAGES := web_demo/node_modules/.package-lock.json
NPM := npm --prefix web_demo
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
SHELL_SCRIPTS := .ci/run $(wildcard scripts/*.sh */scripts/*.sh */tools/*.sh tests/*/*.sh)

# Tests start many processes, and each would compile PyTorch's bytecode again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: export install test test-all test-web test-arm aar apk npm web lint bundle constraints clean FORCE

export: $(DEV_PACKAGES)
	$(BIN)/lfsal export $(MODELS) refiner -o build/models --overwrite $(if $(DATA),--data "$(DATA)")

# Installs the runtime, without PyTorch, into .venv. `make install EXTRAS=train,tflite` adds extras.
install: $(VENV)
	$(INSTALL) --editable ".$(if $(EXTRAS),[$(EXTRAS)])"

# The linters and the web tests each use about one core, so they run side by side.
test:
	$(MAKE) --jobs 2 lint test-web
	$(PYTEST)

# Also exports every student in every format and precision.
test-all: PYTEST += --all
test-all: test

test-web: $(WEB_PACKAGES)
	$(NPM) test

test-arm: export build/arm/python
	$(BIN)/pytest tests/arm

build/arm/python: tests/arm/sysroot.sh $(DEV_PACKAGES)
	tests/arm/sysroot.sh

aar:
	android_demo/tools/build-aar.sh

apk:
	android_demo/tools/build-apk.sh

npm: $(WEB_PACKAGES)
	$(NPM) run package

web: $(WEB_PACKAGES)
	$(NPM) run build
	$(NPM) run serve

lint: $(DEV_PACKAGES) $(WEB_PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/shellcheck --external-sources --source-path=SCRIPTDIR $(SHELL_SCRIPTS)
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) run lint

# Regenerates the committed exports. After changing one checkpoint, pass it: `make bundle ONLY=large`.
bundle: $(DEV_PACKAGES)
	$(BIN)/python scripts/bundle_models.py $(ONLY)
	$(BIN)/python benchmarks/scripts/record_matte_vectors.py

# Keeps the pinned versions where possible. `make constraints UPGRADE=1` takes the latest ones.
constraints: $(VENV)
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python $(BIN)/python \
		--no-annotate --no-header --quiet --output-file constraints.txt $(if $(UPGRADE),--upgrade)

clean:
	rm -rf build .venv web_demo/node_modules

# Checked on every run. The target's timestamp changes only when packages must be installed again.
$(VENV): FORCE
	@scripts/create-venv.sh

$(DEV_PACKAGES): $(VENV) pyproject.toml constraints.txt VERSION
	$(INSTALL) --editable ".[dev]"
	touch $@

$(WEB_PACKAGES): web_demo/package.json web_demo/package-lock.json
	$(NPM) ci --no-audit --no-fund
