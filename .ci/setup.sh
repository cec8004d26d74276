# shellcheck shell=bash disable=SC2034
# For ./dev: what the host needs.

# They are listed once, for the package too.
read -ra BUILD_PACKAGES < <(
    sed -n '/^Build-Depends-Arch:/,/^$/{/^ /s/,//gp}' packaging/debian/control | xargs echo gcc libc6-dev
)
readonly BUILD_PACKAGES
readonly RUN_PACKAGES=(
    debian-archive-keyring e2fsprogs git libvirt-daemon libvirt-daemon-driver-qemu mmdebstrap
    qemu-system-x86 qemu-utils skopeo uidmap
)
readonly LINT_PACKAGES=(clang-format clang-tidy flake8 mypy shellcheck)
readonly TEST_PACKAGES=(
    acl attr busybox-static chromium curl iproute2 lmdb-utils openssl procps
    python3-dnspython python3-grpc-tools python3-grpcio python3-h2 python3-hatchling python3-libnbd
    python3-pil python3-pip python3-protobuf python3-pytest python3-pytest-xdist runc tinyproxy-bin
    tshark umoci
)
readonly FUZZ_PACKAGES=(clang libclang-rt-dev)
readonly SOAK_PACKAGES=(procps python3-grpc-tools python3-grpcio python3-protobuf python3-pytest)
readonly BENCH_PACKAGES=(
    python3-grpc-tools python3-grpcio python3-libvirt python3-protobuf util-linux-extra zstd
)

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
    else
        echo "dev: sudo is not installed; run this as root: $*" >&2
        return 1
    fi
}

install_missing() {
    local package missing=()
    for package; do
        dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
            grep -x installed >/dev/null || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    heading "Installing ${missing[*]}"
    # One broken source fails the update, though the others may have all that we need.
    as_root apt-get -q update || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 \
        install --yes --no-install-recommends "${missing[@]}"
}

# For root, libvirt runs QEMU as this user. The package that makes it, libvirt-daemon-system, would
# also start daemons that Tine does not use.
add_qemu_user() {
    if ((EUID != 0)) || getent passwd libvirt-qemu >/dev/null; then
        return 0
    fi
    local PATH=$PATH:/usr/sbin
    groupadd --system --force kvm &&
        groupadd --system --force libvirt-qemu &&
        useradd --system --gid kvm --groups libvirt-qemu --home-dir /var/lib/libvirt \
            --no-create-home --shell /usr/sbin/nologin --comment 'Libvirt Qemu' libvirt-qemu
}

# libguestfs needs the folder, which a container without a kernel package lacks.
add_modules_directory() {
    [[ -d /lib/modules ]] || as_root mkdir -p /lib/modules
}

# Takes the packages that are needed beyond those to build and run.
setup() {
    install_missing "${BUILD_PACKAGES[@]}" "${RUN_PACKAGES[@]}" "$@" &&
        add_qemu_user && add_modules_directory
}

# Installing this package would start a registry on the host. The tests start their own.
unpack_registry() {
    local folder=$BUILD-registry
    [[ -x $folder/usr/bin/docker-registry ]] && return
    mkdir -p "$folder" &&
        (cd "$folder" && apt-get -q download docker-registry && dpkg-deb -x ./*.deb .)
}

# Takes the packages that are needed beyond those of the default tests.
setup_tests() {
    local node=() # other builds of Node.js come with npm, and conflict with Debian's
    command -v npm >/dev/null || node=(nodejs npm)
    setup "${TEST_PACKAGES[@]}" "${node[@]}" "$@" && unpack_registry
}
