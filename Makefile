PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

# pip compiles no bytecode here, which saves minutes, so Python must be free to keep what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo generated test lint test-cpu test-gpu test-gpu-all test-family test-compat test-checkouts test-slow test-shapes test-bounds test-huge test-arm bench

demo: .venv/has-package
	$(BIN)/driveops demo $(FRAME)

test: lint test-cpu test-gpu
	$(MAKE) test-compat ONLY="(not training_step or [PointPillars] or PV-RCNN) and not mmcv_compiled and not each_other_detector"

# The manual's tables and the record of the public API.
generated: .venv/has-dev
	$(BIN)/python -m tests.test_generated_tables
	$(BIN)/python -m tests.test_public_api

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-cpu: .venv/has-spconv
	$(PYTEST)

# On a GPU if there is one, else in Triton's interpreter. Every kernel is also built for sm_90, and a share for two others.
test-gpu: .venv/has-dev
	$(PYTEST) --gpu

# What that leaves out: every kernel built for all seven GPUs in each dtype, and the slow tests.
test-gpu-all: .venv/has-dev
	$(PYTEST) --gpu --slow -m slow

# One family's own tests and the generic tests of its records: make test-family FAMILY=sparse
# With GPU=1 its Triton kernels follow, on a GPU or else in the interpreter.
test-family: .venv/has-dev
	$(PYTEST) tests/ops --family "$(FAMILY)"
	$(if $(GPU),$(PYTEST) tests/ops tests/gpu --gpu --family "$(FAMILY)")

# mmcv's wrappers and mmdetection3d's detectors, on mmcv-lite. The detectors need DRIVEOPS_DATA.
test-compat: .venv-compat/has-mmdet3d
	.venv-compat/bin/python -m pytest -q -n 2 --dist worksteal -W ignore tests/compat/mmdet3d -k "$(ONLY)"

# Other projects' repositories, unedited and unbuilt, in the folder DRIVEOPS_CHECKOUTS. Most also need DRIVEOPS_DATA.
test-checkouts: .venv-compat/has-checkout-needs
	.venv-compat/bin/python -m pytest -q -W ignore tests/compat/checkouts -k "$(ONLY)"

# What CI has no time for: the tests marked slow, and the rest of those marked sampled.
test-slow: .venv/has-dev
	$(PYTEST) --slow -m slow

# Every CPU kernel in each of the four vector shapes. `make test` runs three operators in each.
test-shapes: .venv/has-dev
	$(PYTEST) tests/cpu/test_targets.py --all-shapes

# Every load and store of the CPU kernels is checked against its buffer.
test-bounds: .venv/has-dev
	DRIVEOPS_CHECK_BOUNDS=1 $(PYTEST)

# Tensors of more than 2³¹ elements. It needs 20 GB of memory.
test-huge: .venv/has-dev
	$(BIN)/python -m pytest -q tests/huge

# `driveops check` and the kernel tests on aarch64, in qemu's user mode. It needs Debian's qemu-user and mmdebstrap.
# qemu 7.2 aborts when a forked child starts a thread, so the tests of forking are left out.
test-arm: .venv-arm/python
	.venv-arm/python -m driveops check --dtype f32
	.venv-arm/python -m pytest -q tests/ops/test_kernels.py tests/cpu --ignore tests/cpu/test_targets.py \
		-k "not fork$(if $(ONLY), and ($(ONLY)))"

bench: .venv-peers/has-peers
	.venv-peers/bin/driveops bench $(ARGS)

.venv/has-package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	touch $@

.venv/has-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --no-compile -e '.[dev]'
	touch $@ .venv/has-package

# The real spconv, as an oracle. It stays off the path, where mmdetection3d would take it. It has wheels only for some systems.
.venv/has-spconv: .venv/has-dev
	-$(BIN)/python -m pip install -q --no-compile --no-deps --upgrade --target .venv/real-spconv spconv==2.3.8 cumm==0.8.2 \
		ccimport fire lark ninja pccm portalocker pybind11 termcolor
	touch $@

# It borrows torch and the test tools from .venv. OpenMMLab's own pins cannot be met, so their needs are listed here.
.venv-compat/has-mmdet3d: .venv/has-dev
	$(PYTHON) -m venv .venv-compat
	$(BIN)/python -c "import site; print(*site.getsitepackages(), '$(CURDIR)/src', sep='\n')" \
		> $$(.venv-compat/bin/python -c "import site; print(site.getsitepackages()[0])")/borrowed.pth
	.venv-compat/bin/python -m pip install -q --no-compile addict cachetools opencv-python-headless pandas platformdirs \
		plyfile pycocotools pyquaternion pyyaml scikit-learn six termcolor terminaltables tqdm trimesh yapf
	.venv-compat/bin/python -m pip install -q --no-compile --no-deps mmcv-lite==2.1.0 mmengine==0.10.7 mmdet==3.3.0 \
		mmdet3d==1.4.0 nuscenes-devkit==1.2.0 lyft-dataset-sdk==0.0.8
	touch $@

# Sparse4D needs the first mmcv, which gets a folder of its own, and whose build needs pkg_resources.
.venv-compat/has-checkout-needs: .venv-compat/has-mmdet3d
	.venv-compat/bin/python -m pip install -q --no-compile easydict ipython scikit-image tensorboardX timm 'setuptools<82' wheel
	.venv-compat/bin/python -m pip install -q --no-compile --no-deps --no-build-isolation --upgrade \
		--target .venv-compat/mmcv-1 mmcv==1.7.1 mmdet==2.28.2
	touch $@

.venv-peers/has-peers: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install -e '.[peers]'
	touch $@

# Debian's Python for aarch64 with its wheels, and a script that runs it. That is also its `sys.executable`.
# pip would choose torch's dependencies by this machine's processor, so they are listed.
ARM := $(CURDIR)/.venv-arm
ARM_PIP := $(PYTHON) -m pip install -q --no-compile --only-binary :all: --python-version 3.11 --target $(ARM)/site \
	--platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64
.venv-arm/python:
	rm -rf $(ARM)
	mkdir $(ARM)
	mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libstdc++6,libgomp1 bookworm $(ARM)/root
	$(ARM_PIP) --no-deps torch==2.10.0
	$(ARM_PIP) filelock fsspec jinja2 networkx setuptools sympy typing-extensions \
		numba matplotlib pillow rich typer hypothesis pytest scipy shapely
	printf '%s\n' '#!/bin/sh' 'export PYTHONHOME=$(ARM)/root/usr PYTHONPATH=$${PYTHONPATH:+$$PYTHONPATH:}$(ARM)/site:$(CURDIR)/src' \
		'exec qemu-aarch64 -cpu "$${ARM_CPU:-neoverse-n1}" -L $(ARM)/root -0 $(ARM)/python $(ARM)/root/usr/bin/python3.11 "$$@"' > $@
	chmod +x $@
