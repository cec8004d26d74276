"""The engine: its image, its QEMU processes, and what outlives it."""
import concurrent.futures
import os
import signal
import stat
import subprocess

import pytest

from harness import CHECKOUT, COMMAND_TIMEOUT_S, kill, process_status, wait_for


def test_base_is_a_real_debian(tine, vm):
    assert vm.output("cat /proc/1/comm; systemctl is-system-running").split() == [
        "systemd", "running"]
    assert "Debian" in vm.output("cat /etc/os-release")
    assert vm.output("curl --version && apt-get --version && dpkg --audit")
    assert "10.0.2.15/24" in vm.output("ip address show eth0")


def test_an_image_boots_once_for_each_size(tine, vm):
    snapshots = tine.names("snapshots")

    result = tine.run("create")

    assert result.stderr == ""
    assert tine.names("snapshots") == snapshots
    assert tine.json("inspect", result.stdout.strip())["snapshot"] == vm.inspect()["snapshot"]


def test_the_engine_says_which_accelerator_it_uses(tine, vm):
    accelerator = vm.inspect()["machine"]["accelerator"]
    [finding] = [f for f in tine.json("doctor") if f["subject"] == "accelerator"]

    assert vm.output("systemd-detect-virt") == {"kvm": "kvm", "tcg": "qemu"}[accelerator]
    assert finding["detail"].startswith(accelerator.upper())
    fixes = ("turn on virtualization", "adduser", "kvm-verdict")
    assert any(fix in finding["detail"] for fix in fixes) == (accelerator == "tcg")
    assert tine.json("engine status")["accelerator"] == accelerator


def test_qemu_is_never_root_and_is_sandboxed(tine, vm):
    status = process_status(vm.inspect()["pid"])

    assert tine.qemu_pids() == [vm.inspect()["pid"]]
    assert "0" not in status["Uid"].split() + status["Gid"].split()
    assert int(status["CapEff"], 16) == 0
    assert status["Seccomp"] == "2"


def test_only_the_owner_can_open_the_socket(tine):
    status = os.stat(tine.json("engine start")["socket"])

    assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (os.geteuid(), 0o600)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_engine_adopts_running_vms(tine, vm, number):
    vm.start_memo()
    vm.memo("before")
    writer = vm.detach("until test -e /run/stop; do date >> /root/log; sync; done")
    pids = vm.inspect()["pid"], tine.disk_server_pid()

    kill(tine.engine_pid(), number)

    assert vm.memo("after") == ["before", "after"]
    assert (vm.inspect()["pid"], tine.disk_server_pid()) == pids
    vm.exec("touch /run/stop")
    tine.run("proc", "wait", vm, writer)
    [child] = tine.fork(vm)
    assert child.memo() == ["before", "after"]


def test_an_engine_killed_during_a_fork_leaves_the_parent_and_no_child(tine, vm):
    client = tine.spawn("fork", vm, "-n", 200)
    wait_for(lambda: len(tine.qemu_pids()) > 3)

    kill(tine.engine_pid())

    client.communicate()
    assert client.returncode == 1
    assert tine.names() == ["main"]
    wait_for(lambda: tine.qemu_pids() == [vm.inspect()["pid"]])
    assert vm.output("echo alive") == "alive"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_guest_keeps_its_disk_when_the_disk_server_dies(tine, vm, number):
    checksum = vm.output("head -c 4M /dev/urandom > /root/data; sync; md5sum /root/data")

    kill(tine.disk_server_pid(), number)

    assert vm.output("echo 3 > /proc/sys/vm/drop_caches; md5sum /root/data") == checksum


def test_engine_stop_can_suspend_vms_that_run_without_an_engine(tine, vm):
    vm.start_memo()
    vm.memo("kept")
    [child] = tine.fork(vm)
    tine.run("engine", "stop")

    tine.run("engine", "stop", "--suspend")

    assert [vm.state(), child.state()] == ["suspended", "suspended"]
    tine.run("resume", child)
    assert child.memo() == ["kept"]


def test_operations_on_one_vm_take_turns(tine, vm):
    vm.start_memo()
    vm.memo("steady")
    verbs = ["snapshot", "suspend", "resume", "fork"] * 3

    with concurrent.futures.ThreadPoolExecutor(len(verbs)) as pool:
        results = list(pool.map(lambda verb: tine.run(verb, vm, status=None), verbs))

    for verb, result in zip(verbs, results):
        excuse = {"suspend": "it is suspended", "resume": "already running"}.get(verb, "\0")
        assert result.returncode == 0 or excuse in result.stderr
    tine.run("resume", vm, status=None)
    for name in tine.names():
        assert type(vm)(tine, name).memo() == ["steady"]


def test_the_console_shows_output_and_takes_input(tine, vm, api):
    vm.exec("echo from-the-guest > /dev/console")
    wait_for(lambda: "from-the-guest" in tine.run("console", vm).stdout)

    typed = api.ConsoleRequest(vm=vm.name, follow=True, input=b"\necho $((6 * 7)) > /run/typed\n")
    call = api.vms.Console(iter([typed]))

    wait_for(lambda: vm.succeeds("grep -x 42 /run/typed"))
    call.cancel()


def test_the_demo_runs_and_cleans_up(tine):
    before = tine.inventory()

    demo = subprocess.run([CHECKOUT / "tests/demo.sh"], env=tine.script_environment(),
                          capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S)

    assert demo.returncode == 0, demo.stderr
    for number, word in enumerate(["north", "east", "south", "west"], 1):
        assert f"demo-{number} remembers: start {word}" in demo.stdout
    assert "demo-2 remembers: start east onwards" in demo.stdout
    assert tine.inventory() == before
