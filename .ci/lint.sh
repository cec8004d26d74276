# shellcheck shell=bash
# For ./dev: the linters.

# sources FIND-TEST...: prints the names of our own files that match, each ended by a NUL.
sources() {
    find . \( -path './build*' -o -name .git -o -name node_modules \) -prune -o -type f \( "$@" \) -print0 | sort -z
}

lint_clang_format() {
    sources -name '*.[ch]' | xargs -0 clang-format --dry-run --Werror
}

# lint_clang_tidy [OPTION...]. It would go through a file once for each target that compiles it. Its
# heap is large, and huge pages make it faster.
lint_clang_tidy() {
    mkdir -p "$BUILD/tidy" &&
        "$PYTHON" .ci/targets.py commands "$BUILD" >"$BUILD/tidy/compile_commands.json" || return
    sources -name '*.c' |
        GLIBC_TUNABLES=glibc.malloc.hugetlb=1 xargs -0 -n 1 -P "$(nproc)" nice \
            clang-tidy --quiet -p "$BUILD/tidy" "$@" \
            --extra-arg=-fno-caret-diagnostics --extra-arg=-Wno-unknown-warning-option
}

# The same checks, in less than half the time: the analyzer gives up on a function after 5,000 steps
# instead of 225,000.
lint_clang_tidy_briefly() {
    lint_clang_tidy --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=5000}
}

lint_shellcheck() {
    sources -name '*.sh' -o -path ./dev -o -path ./.ci/run -o -path ./tests/fuzz/run |
        xargs -0 shellcheck --external-sources
}

lint_flake8() {
    sources -name '*.py' | xargs -0 "$PYTHON" -m flake8
}

lint_mypy() {
    # The Python package is checked as it is installed, with its generated parts.
    rm -rf "$BUILD/python" && "$PYTHON" grpc-api/clients/python/generator "$BUILD/python" || return
    sources -name '*.py' ! -path './tests/*' ! -path './grpc-api/clients/python/tine/*' |
        xargs -0 "$PYTHON" -m mypy "$BUILD/python/tine"
}

quick_linters() {
    local linter
    for linter in clang-format shellcheck flake8 mypy; do
        check "$linter" "lint_${linter//-/_}"
    done
}
