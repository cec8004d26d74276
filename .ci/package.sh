# shellcheck shell=bash
# For ./dev: the Debian package.

readonly PACKAGED=build-package

# debhelper wants debian/ at the top of the sources and writes there, so it works in a copy of
# them. The copy keeps the files' times, so the next build compiles only what changed.
copy_sources() {
    mkdir -p "$1"
    find "$1" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
    find . -mindepth 1 -maxdepth 1 ! -name 'build*' \( ! -name '.*' -o -name .ci \) \
        -exec cp -a -t "$1" {} +
    cp -a packaging/debian "$1"
}

build_package() {
    rm -f "$PACKAGED"/*.deb
    copy_sources "$PACKAGED/source"
    DEB_BUILD_OPTIONS=${DEB_BUILD_OPTIONS:-terse parallel=$(nproc)} \
        env --chdir="$PACKAGED/source" debian/rules binary
}

# package [--test [PYTEST-ARGUMENT...]]
package() {
    if (($# > 0)) && [[ $1 != --test ]]; then
        usage >&2
        exit 2
    fi
    install_missing "${BUILD_PACKAGES[@]}" debhelper >&2
    build_package >&2
    ls "$PWD/$PACKAGED"/tine_*.deb
    (($# > 0)) || return 0

    install_missing mmdebstrap python3-pytest systemd-container >&2
    as_root env TINE_TEST_ROOT="${TINE_TEST_ROOT:-}" PYTHONDONTWRITEBYTECODE=1 "$PYTHON" -m pytest \
        -p no:cacheprovider --exitfirst --verbose --tb=short tests/package/installed.py "${@:2}"
}
