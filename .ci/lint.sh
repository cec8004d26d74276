# shellcheck shell=bash
# For ./dev: the linters.

only_changes=false

# The commit that changes are counted from: where this branch left main, or on main itself the
# commit before the last.
base_commit() {
    local base
    base=$(git merge-base HEAD main || git merge-base HEAD origin/main) || base=
    if [[ $base && $base != "$(git rev-parse HEAD)" ]]; then
        echo "$base"
    else
        git rev-parse --verify --quiet HEAD^
    fi
}

# Narrows the linters to the files that changed, committed or not. A header brings its .c file.
lint_only_changes() {
    local base
    if [[ ! -e .git ]] || ! base=$(base_commit 2>/dev/null); then
        heading "git cannot say what changed, so every file is linted"
        return
    fi
    { git diff -z --name-only "$base" && git ls-files -z --others --exclude-standard; } |
        sed -z 's|^|./|; /\.h$/{p; s/h$/c/}' >"$BUILD/changed-files"
    only_changes=true
}

# sources FIND-TEST...: prints the names of the files to lint that match, each ended by a NUL.
sources() {
    find . \( -path './build*' -o -name .git -o -name node_modules \) -prune -o -type f \( "$@" \) -print0 |
        if $only_changes; then
            grep -zFxf <(tr '\0' '\n' <"$BUILD/changed-files") || (($? == 1))
        else
            cat
        fi | sort -z
}

lint_clang_format() {
    sources -name '*.[ch]' | xargs -0 -r clang-format --dry-run --Werror
}

# lint_clang_tidy [OPTION...]. It would go through a file once for each target that compiles it. Its
# heap is large, and huge pages make it faster.
lint_clang_tidy() {
    mkdir -p "$BUILD/tidy" &&
        "$PYTHON" .ci/targets.py commands "$BUILD" >"$BUILD/tidy/compile_commands.json" || return
    sources -name '*.c' |
        GLIBC_TUNABLES=glibc.malloc.hugetlb=1 xargs -0 -r -n 1 -P "$(nproc)" nice \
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
        xargs -0 -r shellcheck --external-sources
}

lint_flake8() {
    sources -name '*.py' | xargs -0 -r "$PYTHON" -m flake8
}

# Types cross files, so this checks them all. It takes seconds.
lint_mypy() {
    local only_changes=false
    # The Python package is checked as it is installed, with its generated parts.
    rm -rf "$BUILD/python" && "$PYTHON" grpc-api/clients/python/generator "$BUILD/python" || return
    sources -name '*.py' ! -path './tests/*' ! -path './grpc-api/clients/python/tine/*' |
        xargs -0 "$PYTHON" -m mypy "$BUILD/python/tine"
}

# add_linters CLANG-TIDY-FUNCTION
add_linters() {
    local linter
    for linter in clang-format shellcheck flake8 mypy; do
        add_step "$linter" "" "lint_${linter//-/_}"
    done
    add_step clang-tidy "" "$1"
}
