#!/usr/bin/env bash
# Tests, sanitizes and times the GPU kernels from a checkout. Nothing is installed: it needs only torch, torchvision,
# Triton, Numba, SciPy, pytest and Hypothesis.
#
# Usage: benchmarks/check_gpu.sh FOLDER_FOR_RESULTS [STAGE...]
#
#   tests       every kernel's first candidate against the reference, and the launch budgets
#   candidates  the other candidates
#   guard       the trials at full size, tuning, graph capture and the planted faults
#   sanitizer   compute-sanitizer's memcheck
#   races       its racecheck, which sees shared memory only
#   bench       the headline workloads, against the targets for an H100
#
# A stage is stopped before eight minutes, and then fails. What it compiled is kept, so running it again gets further.
set -uo pipefail
results=$(realpath -m "${1:?give a folder for the results}")
shift
cd "$(dirname "$0")/.." && mkdir -p "$results" || exit
export PYTHONPATH=$PWD/src:$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 DRIVEOPS_STRICT=1
limited=(timeout --kill-after 10 460)
pytest=(python -m pytest --gpu -q --tb=short -p no:cacheprovider)
families=$(python -c "from driveops.bench.samples import families; print(*families())") || exit

# logged NAME COMMAND...: prints the command's last line, and any failed tests.
logged() {
    local log=$results/$1.log status
    "${limited[@]}" "${@:2}" >"$log" 2>&1
    status=$?
    grep -E '^(FAILED|ERROR)' "$log" | head -5 | cut -c1-200
    echo "$1: exit $status: $(tail -1 "$log")"
    return $status
}

# for_each_family NAME COMMAND...: side by side, since compiling takes most of the time.
for_each_family() {
    local family job jobs=() status=0
    for family in $families; do
        OMP_NUM_THREADS=2 logged "$1-$family" "${@:2}" --family "$family" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || status=1
    done
    return $status
}

# sanitized TOOL: with torch's cache of memory, an access beyond one tensor would land in another.
sanitized() {
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 for_each_family "$1" compute-sanitizer --tool "$1" --error-exitcode 1 \
        "${pytest[@]}" tests/ops/test_kernels.py -k "writes_all or (matches_reference and torch.float16)"
}

run_stage() {
    case $1 in
    tests) for_each_family tests "${pytest[@]}" tests/ops tests/gpu/test_budgets.py tests/gpu/test_launches.py ;;
    candidates)
        logged candidates-sparse "${pytest[@]}" --slow tests/ops/sparse -k candidate &
        logged candidates-deform_conv "${pytest[@]}" --slow tests/ops/deform_conv -k candidate
        local status=$?
        wait $! && return $status
        ;;
    guard)
        logged guard "${pytest[@]}" tests/gpu/test_guard.py tests/compat/budgets &
        local others=$!
        for_each_family trials "${pytest[@]}" --slow tests/gpu/test_trials.py
        local status=$?
        wait $others && return $status
        ;;
    sanitizer) sanitized memcheck ;;
    races) sanitized racecheck ;;
    bench) "${limited[@]}" python benchmarks/gpu_targets.py 2>&1 | tee "$results/bench.log" ;;
    *) echo "no such stage: $1" >&2 && return 1 ;;
    esac
}

status=0
for stage in ${@:-tests candidates guard sanitizer races bench}; do
    run_stage "$stage" || status=1
done
exit $status
