# shellcheck shell=bash
# For ./dev: running checks, and counting their results.

passed=0
failures=()

# check NAME COMMAND...: counts as one result.
check() {
    heading "$1"
    if "${@:2}"; then
        passed=$((passed + 1))
    else
        failures+=("$1")
    fi
}

# check_report NAME REPORT COMMAND...: counts each test in the REPORT that COMMAND writes. A runner
# that fails without blaming a test, or reports none, is a failure itself.
check_report() {
    local name=$1 report=$2 status=0 verdict test_name
    local passed_before=$passed failed_before=${#failures[@]}
    heading "$name"
    "${@:3}" || status=$?
    while read -r verdict test_name; do
        if [[ $verdict == passed ]]; then
            passed=$((passed + 1))
        else
            failures+=("$test_name ($verdict)")
        fi
    done < <("$PYTHON" .ci/results.py "$report")
    if ((${#failures[@]} == failed_before && (status != 0 || passed == passed_before))); then
        failures+=("$name (the runner ended with status $status)")
    fi
}

finish() {
    echo
    ((${#failures[@]} == 0)) || printf 'FAILED: %s\n' "${failures[@]}"
    echo "$passed passed, ${#failures[@]} failed"
    exit $((${#failures[@]} > 0))
}

# require NAME COMMAND...: a step without which nothing after it can run.
require() {
    heading "$1"
    if ! "${@:2}"; then
        failures+=("$1")
        finish
    fi
}

# Running side by side, since one guest keeps only one core busy

declare -A started

# start NAME COMMAND...: runs it in the background, and keeps its output.
start() {
    mkdir -p "$BUILD"
    "${@:2}" &>"$BUILD/$1.log" &
    started[$1]=$!
}

# outcome NAME: waits for it, shows its output, and has its status.
outcome() {
    local status=0
    wait "${started[$1]}" || status=$?
    cat "$BUILD/$1.log"
    return $status
}

steps=()
declare -A step_report step_function

# add_step NAME REPORT FUNCTION: a check to run in the background. With an empty REPORT, it counts
# as one result.
add_step() {
    [[ ${step_function[$1]:-} ]] || steps+=("$1")
    step_report[$1]=$2
    step_function[$1]=$3
}

start_steps() {
    local name
    for name in "${steps[@]}"; do
        rm -f "${step_report[$name]}"
        start "$name" "${step_function[$name]}"
    done
}

check_steps() {
    local name
    for name in "${steps[@]}"; do
        if [[ ${step_report[$name]} ]]; then
            check_report "$name" "${step_report[$name]}" outcome "$name"
        else
            check "$name" outcome "$name"
        fi
    done
}
