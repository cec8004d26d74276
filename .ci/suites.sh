# shellcheck shell=bash
# For ./dev: the suites of `./dev test`. docs/internals/testing.md says what each is for.
#
# To add a suite, list it in SUITES and write its function `suite_NAME`. That function only
# declares what the suite needs and runs, so that the chosen suites can share one setup, one build
# and one run of pytest.

readonly SUITES=(default crashes slow sanitizers fuzz lint)
readonly SUITES_ON_REQUEST=(hosts kvm) # too slow for `all`; tests/conftest.py lists them too

suite_default() {
    add_marked_tests default
    add_step unit-tests "$BUILD/$MESON_LOG.json" unit_tests
}

suite_crashes() {
    add_marked_tests crashes
}

suite_slow() {
    add_marked_tests slow
}

suite_sanitizers() {
    add_step sanitized-unit-tests "$SANITIZED/$MESON_LOG.json" sanitized_unit_tests
    add_step thread-sanitizer "$THREADED/$MESON_LOG-setarch.json" thread_tests
}

suite_fuzz() {
    packages+=("${FUZZ_PACKAGES[@]}")
    add_step fuzzers "$BUILD/fuzzers.log" fuzz_briefly
}

suite_lint() {
    packages+=("${LINT_PACKAGES[@]}")
    add_linters lint_clang_tidy_briefly
}

suite_hosts() {
    add_marked_tests hosts
}

suite_kvm() {
    add_marked_tests kvm
}

# What the suites run

readonly MESON_LOG=meson-logs/testlog

# meson_tests DIRECTORY [OPTION...]
meson_tests() {
    G_SLICE=always-malloc meson test --no-rebuild --print-errorlogs --timeout-multiplier 4 -C "$@"
}

unit_tests() {
    ninja -C "$BUILD" && meson_tests "$BUILD"
}

sanitized_unit_tests() {
    configure_sanitized "$SANITIZED" address,undefined && ninja -C "$SANITIZED" &&
        ASAN_OPTIONS=detect_leaks=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
            G_DEBUG=gc-friendly meson_tests "$SANITIZED"
}

# GCC 12's ThreadSanitizer cannot start where the kernel spreads mappings widely, hence setarch.
thread_tests() {
    configure_sanitized "$THREADED" thread && build_targets threads "$THREADED" &&
        TSAN_OPTIONS=halt_on_error=1 meson_tests "$THREADED" --suite threads \
            --wrapper 'setarch --addr-no-randomize'
}

fuzz_briefly() {
    nice tests/fuzz/run
}

# python_tests [ARG...]: in all of tests/, unless an ARG names a part of it. Guests often wait, hence
# the extra worker.
python_tests() {
    local cores
    cores=$(nproc)
    # A shell ignores Ctrl-C for what it starts with `&`, and perf blocks resizes. `tine` would inherit that.
    env --default-signal=INT,QUIT,WINCH "$PYTHON" -m pytest -o testpaths=tests \
        --junitxml="$BUILD/pytest.xml" --numprocesses=$((cores < 4 ? cores + 1 : 4)) \
        --dist=loadgroup "$@"
}

# Choosing and running suites

packages=()
pytest_suites=()

# add_marked_tests NAME: the Python tests that have `@pytest.mark.suite("NAME")`.
add_marked_tests() {
    pytest_suites+=("--suite=$1")
}

choose_suite() {
    local known="${SUITES[*]} ${SUITES_ON_REQUEST[*]}"
    if [[ " $known " != *" $1 "* || $1 == *' '* ]]; then
        echo "dev: there is no suite '$1'; choose from: $known all" >&2
        exit 2
    fi
    "suite_$1"
}

# One core would idle while dpkg installs what only the tests need.
prepare_tests() {
    require "setup" install_missing "${BUILD_PACKAGES[@]}"
    start setup setup_tests "${packages[@]}"
    require "build" build_programs
    if [[ ${TINE_SANITIZED_BUILD:-} == "$PWD/$SANITIZED" ]]; then
        require "sanitized build" build_sanitized_engine
    fi
    require "setup of the tests" outcome setup
}

check_python_tests() {
    rm -f "$BUILD/pytest.xml"
    check_report "pytest" "$BUILD/pytest.xml" python_tests "$@"
}

# Only a run of every test can tell that none uses a fault point.
run_all_suites() {
    export TINE_FAULT_LOG=$PWD/$BUILD/faults.log
    : >"$TINE_FAULT_LOG"
    start_steps
    check_python_tests "$@" # with no --suite, so that a misspelt mark cannot hide a test
    check_steps
    (($# > 0)) || check "fault points" "$PYTHON" tests/vm/faults.py "$TINE_FAULT_LOG"
}

run_chosen_suites() {
    start_steps
    ((${#pytest_suites[@]} == 0)) || check_python_tests "${pytest_suites[@]}" "$@"
    check_steps
}

# run_tests [--suite NAME]... [--sanitize] [PYTEST-ARGUMENT...]
run_tests() {
    local name names=() arguments=() run=run_chosen_suites
    while (($# > 0)); do
        case $1 in
        --suite) names+=("${2:-}") && shift $(($# > 1)) ;;
        --suite=*) names+=("${1#*=}") ;;
        --sanitize) export TINE_SANITIZED_BUILD=$PWD/$SANITIZED ;;
        *) arguments+=("$1") ;;
        esac
        shift
    done
    if [[ " ${names[*]} " == *" all "* ]]; then
        for name in "${SUITES_ON_REQUEST[@]}"; do
            [[ " ${names[*]} " != *" $name "* ]] || { echo "dev: run '$name' without 'all'" >&2 && exit 2; }
        done
        run=run_all_suites
        names=("${names[@]/#all/default}" "${SUITES[@]}")
    fi
    for name in "${names[@]-default}"; do
        choose_suite "$name"
    done
    prepare_tests
    "$run" "${arguments[@]}"
}

# `./dev check`: all that needs no guest.
run_quick_checks() {
    packages+=("${LINT_PACKAGES[@]}")
    prepare_tests
    lint_only_changes
    add_linters lint_clang_tidy_briefly
    add_step unit-tests "$BUILD/$MESON_LOG.json" unit_tests
    start_steps
    check_python_tests --suite=default --ignore=tests/vm
    check_steps
}
