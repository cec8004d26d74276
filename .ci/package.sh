# shellcheck shell=bash
# For ./dev: the Debian package.

readonly PACKAGED=build-package

# Leaves the package in that folder, where the next build finds what is compiled.
build_package() {
    local status=0
    rm -f "$PACKAGED"/*.deb
    dh_clean && DEB_BUILD_OPTIONS=${DEB_BUILD_OPTIONS:-terse parallel=$(nproc)} \
        debian/rules binary DEB_FOLDER="$PACKAGED" || status=$?
    dh_clean
    return $status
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
