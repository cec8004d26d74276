"""The package in a clean Debian, for `./dev package --test`. The tests run in order."""
import os
import pathlib
import shutil
import tempfile

import pytest

from host import CHECKOUT, Host, bootstrap, wait_for

USER = "tester"
INSTALL = ("DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --reinstall "
           "--no-install-recommends /var/tmp/tine.deb")
SYSTEMCTL = {"root": "systemctl", USER: "systemctl --user"}


@pytest.fixture(scope="module")
def host():
    """A root that $TINE_TEST_ROOT names is kept, and with it the image."""
    with tempfile.TemporaryDirectory(prefix="tine-package-", dir="/var/tmp") as folder:
        host = Host(pathlib.Path(os.environ.get("TINE_TEST_ROOT") or f"{folder}/root"))
        if not host.root.exists():
            bootstrap(host.root)
        [package] = CHECKOUT.glob("build-package/tine_*.deb")
        shutil.copy(package, host.root / "var/tmp/tine.deb")
        try:
            host.boot()
            host.run(f"apt-get update --quiet && {INSTALL}")
            host.run(f"id {USER} || adduser --disabled-password --comment '' {USER}")
            yield host
        finally:
            host.shut_down()


@pytest.fixture(scope="module")
def first_vm(host):
    """It builds `base`, which needs most of what the package depends on."""
    tine = host.tine(USER)
    tine.clear()
    vm = tine.create("--name", "first")
    vm.start_memo()
    vm.memo("kept")
    return vm


@pytest.fixture(scope="module")
def served(host, first_vm):
    """For root and for the user, a VM in a home that the units serve."""
    first_vm.tine.run("snapshot", first_vm, "--name", "memo")
    first_vm.tine.run("engine", "stop", "--suspend")
    host.run("systemctl stop tine-guests tine; rm -rf /var/lib/tine/*;"
             f"cp -r /home/{USER}/.local/share/tine/store /var/lib/tine; systemctl start tine")
    host.run(f"loginctl enable-linger {USER}; systemctl start user@$(id -u {USER})")
    host.run("systemctl --user enable --now tine", USER)
    return {user: host.tine(user).create("memo", "--name", "served") for user in SYSTEMCTL}


def engine_of_unit(host, user):
    return int(host.run(f"{SYSTEMCTL[user]} show tine --property MainPID --value", user))


def guests(host):
    """How many QEMUs hold a guest, found without any engine's help."""
    return int(host.run(r"grep -ls '\.ram' /proc/[0-9]*/maps | wc -l"))


def assert_came_back(host, served):
    wait_for(lambda: guests(host) == len(served))
    for vm in served.values():
        wait_for(lambda: vm.state() == "running")
        assert vm.memo() == ["kept"]
        assert vm.tine.json("inspect", "first")["state"] == "suspended"


def test_it_brings_all_that_it_needs(host):
    host.run(f"test ! -e '{CHECKOUT}'; test ! -e /usr/bin/gcc")
    version = host.run("dpkg-query --show --showformat='${Version}' tine")
    assert host.run("tine --version") == f"tine {version}"
    assert host.run("ldd /usr/bin/tine /usr/bin/tined /usr/libexec/tine/* | grep 'not found'",
                    check=False) == ""
    assert host.run("systemctl is-active tine tine-guests").split() == ["active", "active"]
    for user in SYSTEMCTL:
        host.run("tine doctor", user)


def test_the_man_pages_are_found_and_well_formed(host):
    assert "--prefix" in host.run("man tine fork")
    assert "tine-guests.service" in host.run("man tined")
    assert host.run("zcat /usr/share/man/man1/tine* | groff -man -ww -z 2>&1") == ""


def test_an_ordinary_user_creates_and_forks_a_vm(first_vm):
    one, other = first_vm.tine.fork(first_vm, count=2)
    assert one.memo("one") == ["kept", "one"]
    assert other.memo() == ["kept"]
    first_vm.tine.run("rm", "--force", one, other)


@pytest.mark.parametrize("shell, setup", [
    ("bash --norc", "source /usr/share/bash-completion/bash_completion"),
    ("zsh -f", "autoload compinit; compinit -D"),
])
def test_tab_completes_verbs_options_and_names(host, first_vm, shell, setup):
    with host.terminal(shell, USER) as type_until:
        type_until(f"{setup}; echo re''ady\n", "ready")
        type_until("tine insp\t--js\tfir\t\n", '"state": "running"')
        type_until("tine cp fir\t/etc/hostname /tmp/$$; tr a-z A-Z </tmp/$$\n", "FIRST")


@pytest.mark.parametrize("user", SYSTEMCTL)
@pytest.mark.parametrize("ending", [
    "{systemctl} restart tine",
    "kill -KILL {engine}",
    "tine engine stop; tine ls",
])
def test_vms_run_on_while_the_engine_is_replaced(host, served, user, ending):
    vm = served[user]
    engine, qemu = engine_of_unit(host, user), vm.inspect()["pid"]
    assert engine == vm.tine.engine_pid()

    host.run(ending.format(systemctl=SYSTEMCTL[user], engine=engine), user)
    wait_for(lambda: engine_of_unit(host, user) not in (0, engine))

    assert (vm.inspect()["pid"], vm.memo()) == (qemu, ["kept"])
    assert vm.tine.engine_pid() == engine_of_unit(host, user)


def test_an_upgrade_replaces_the_engines_and_no_vm(host, served):
    before = {user: (vm.tine.engine_pid(), vm.inspect()["pid"]) for user, vm in served.items()}
    host.run(INSTALL)
    for user, vm in served.items():
        engine, qemu = before[user]
        assert engine != vm.tine.engine_pid() == engine_of_unit(host, user)
        assert (vm.inspect()["pid"], vm.memo()) == (qemu, ["kept"])


@pytest.mark.parametrize("engines", ["running", "stopped"])
def test_running_vms_come_back_after_a_reboot(host, served, engines):
    for vm in served.values():
        vm.exec(f"echo {engines} > /run/note")
        if engines == "stopped":
            vm.tine.run("engine", "stop")
    host.shut_down()
    host.boot()
    assert_came_back(host, served)
    assert [vm.output("cat /run/note") for vm in served.values()] == [engines] * len(served)


def test_removing_it_saves_the_vms_for_the_next_installation(host, served):
    host.run("dpkg --purge tine")
    wait_for(lambda: not host.run("grep -lsE '^(tine|qemu)' /proc/[0-9]*/comm", check=False))
    host.run(INSTALL)
    host.run("systemctl --user daemon-reload; systemctl --user start tine", USER)
    assert_came_back(host, served)
