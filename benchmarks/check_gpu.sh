#!/usr/bin/env bash
# Tests, sanitizes and times the GPU kernels from a checkout, with nothing installed but the dependencies.
# Usage: benchmarks/check_gpu.sh FOLDER_FOR_RESULTS
set -uo pipefail
results=$(realpath -m "${1:?give a folder for the results}")
cd "$(dirname "$0")/.." && mkdir -p "$results" || exit
export PYTHONPATH=$PWD/src${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
tests=(python -m pytest --gpu -q -n auto --dist worksteal --tb=short)
status=0

"${tests[@]}" tests/ops tests/gpu/test_launches.py 2>&1 | tee "$results/tests.log" || status=1
# With torch's cache of memory, an access beyond one tensor would land in another.
PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --target-processes all --error-exitcode 1 \
    "${tests[@]}" tests/ops/test_kernels.py -k "matches_reference or writes_all" 2>&1 | tee "$results/sanitizer.log" || status=1
python -m driveops bench --device cuda --dtype f16 --seconds 0.2 -o "$results/bench.json" || status=1
exit $status
