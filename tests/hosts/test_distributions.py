"""The README's commands on hosts that have never seen Tine. Each host's tests run in order."""
import re

import pytest

from debian_root import host_mirror
from root import USER, fresh_root

pytestmark = pytest.mark.suite("hosts")

DEMO_END = "demo-2 remembers: start east onwards"
USER_HOME = f"/home/{USER}/.local/share/tine"

BECOME_UBUNTU = """
rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/os-release
find /var/lib/apt/lists -type f -delete
printf '%s\\n' 'PRETTY_NAME="Ubuntu 24.04 LTS"' NAME=Ubuntu VERSION_ID=24.04 \\
    VERSION_CODENAME=noble ID=ubuntu ID_LIKE=debian UBUNTU_CODENAME=noble > /etc/os-release
printf '%s\\n' 'Types: deb' 'URIs: http://archive.invalid/ubuntu/' 'Suites: noble noble-updates' \\
    'Components: main universe' > /etc/apt/sources.list.d/ubuntu.sources
"""

# Ubuntu's switch is on, and as under its rule, no user namespace can be set up.
RESTRICT_NAMESPACES = """
mount -t tmpfs none /run; cp -r /proc/sys/kernel/random /run/random || :
mount -t tmpfs none /proc/sys/kernel; cp -r /run/random /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
mount --bind /usr/bin/false /usr/bin/newuidmap
"""

SAVE = """
tine create --name old --accel tcg
tine exec old -- sh -c 'echo in memory > /run/note; echo on disk > /root/note'
tine exec old -d -- sleep infinity
tine engine stop --suspend
"""

RESUME = """
export TINE_HOME=/var/tmp/old-home
chown -R root: $TINE_HOME
tine resume old
tine fork old --name new
tine exec new -- sh -c 'cat /run/note /root/note; pgrep -c sleep'
tine fsck
tine rm --force old new
tine engine stop
"""


def qemu_version(root):
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", root.run("qemu-system-x86_64 --version"))
                     .groups()))


def assert_tests_pass(output):
    assert re.fullmatch(r"[1-9]\d+ passed, 0 failed", output.splitlines()[-1])


@pytest.fixture(scope="module")
def ubuntu():
    """Debian 12's packages, under Ubuntu's name and with its sources, which nothing may read."""
    with fresh_root("bookworm") as root:
        root.run("source .ci/setup.sh; heading() { :; }; setup", USER)
        root.run(BECOME_UBUNTU)
        yield root


@pytest.fixture(scope="module")
def ubuntu_demo(ubuntu):
    return ubuntu.run(f"mkdir -p -m 700 {USER_HOME};"
                      f"echo debian-mirror = {host_mirror()} > {USER_HOME}/tine.conf;"
                      "./dev demo", USER)


@pytest.fixture(scope="module")
def old_store(ubuntu, ubuntu_demo):
    """With a VM that QEMU 7.2 has suspended."""
    assert qemu_version(ubuntu) == (7, 2)
    ubuntu.run(SAVE, USER)
    return f"{ubuntu.path}{USER_HOME}/store"


@pytest.fixture(scope="module")
def debian_13():
    with fresh_root("trixie") as root:
        yield root


@pytest.fixture(scope="module")
def sid():
    with fresh_root("sid") as root:
        yield root


def assert_resumes(root, store):
    assert qemu_version(root) >= (10, 0)
    root.run("mkdir -m 700 /var/tmp/old-home")
    root.put(store, "/var/tmp/old-home/store")
    assert "in memory\non disk\n1\n" in root.run(RESUME)


def test_the_demo_runs_on_ubuntu_and_leaves_its_sources_alone(ubuntu, ubuntu_demo):
    assert DEMO_END in ubuntu_demo
    assert ubuntu.run("cd /etc/apt; find . -name '*.list' -o -name '*.sources'").split() == [
        "./sources.list.d/ubuntu.sources"]


def test_ubuntus_apparmor_rule_is_named_when_it_stops_a_build(ubuntu, ubuntu_demo):
    output = ubuntu.run("export TINE_HOME=~/other; ! tine create; tine engine stop", USER,
                        before=RESTRICT_NAMESPACES.strip())

    assert "kernel.apparmor_restrict_unprivileged_userns=0" in output and "subuid" not in output


def test_the_demo_runs_on_debian_13_as_root(debian_13):
    assert DEMO_END in debian_13.run("./dev demo")


def test_debian_13_resumes_a_vm_of_qemu_7_2(debian_13, old_store):
    assert_resumes(debian_13, old_store)


def test_the_tests_pass_on_debian_13_through_sudo(debian_13):
    assert_tests_pass(debian_13.run("./dev test", USER))


def test_the_package_builds_and_installs_on_debian_13(debian_13):
    output = debian_13.run("./dev package; apt-get install --yes ./build-package/tine_*.deb;"
                           "/usr/bin/tine doctor; /usr/bin/tine create --name packaged;"
                           "/usr/bin/tine fork packaged --name child;"
                           "/usr/bin/tine exec child -- hostname")

    assert output.splitlines()[-1] == "child"


def test_the_newest_qemu_forks_records_and_replays(sid):
    files = ("transport", "vm/test_fork.py", "vm/test_machine.py", "vm/test_replay.py",
             "vm/test_snapshot.py")

    assert_tests_pass(sid.run("./dev test " + " ".join(f"tests/{name}" for name in files)))


def test_the_newest_qemu_resumes_a_vm_of_qemu_7_2(sid, old_store):
    assert_resumes(sid, old_store)
