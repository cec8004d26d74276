"""VMs outlast the programs that made them, and state that cannot start here says why."""
import os
import pathlib
import shutil
import tempfile

import pytest

from harness import BUILD, Tine, Vm, process_exists, wait_for

QEMU = pathlib.Path(shutil.which("qemu-system-x86_64"))
PROGRAMS = ("tine", "tined", "tine-agent", "tine-assemble", "tine-disks", "tine-mapper.so",
            "tine-qemu")


@pytest.fixture
def prefix():
    """A place for programs, in which QEMU's user can reach them and QEMU finds its own files."""
    with tempfile.TemporaryDirectory(prefix="tine-prefix-", dir="/var/tmp") as folder:
        prefix = pathlib.Path(folder)
        (prefix / "bin").mkdir()
        for path in (prefix, prefix / "bin"):
            path.chmod(0o755)
        for name in ("lib", "share"):
            (prefix / name).symlink_to(QEMU.parents[1] / name)
        yield prefix


def install(path, content):
    """As a package manager does, which leaves the old file to the processes that run it."""
    new = path.with_suffix(".new")
    new.write_bytes(content)
    new.chmod(0o755)
    new.rename(path)


def test_vms_go_on_under_another_build_of_tine(own_home, prefix):
    own_home.environment["TINE_POOL_SIZE"] = "0"
    running = own_home.create("--name", "running")
    running.start_memo()
    running.memo("before")
    [asleep] = own_home.fork(running)
    own_home.run("suspend", asleep)
    processes = running.inspect()["pid"], own_home.disk_server_pid()
    own_home.run("engine", "stop")
    for name in PROGRAMS:
        install(prefix / "bin" / name, (BUILD / name).read_bytes() + b"a later build")
    tine = Tine(own_home.home, prefix / "bin/tine", **own_home.environment)

    tine.run("resume", asleep)
    [child] = tine.fork(running)

    assert os.readlink(f"/proc/{tine.engine_pid()}/exe") == str(prefix / "bin/tined")
    assert (running.inspect()["pid"], tine.disk_server_pid()) == processes
    for vm in (running, asleep, child):
        assert Vm(tine, vm.name).memo("after") == ["before", "after"]


@pytest.mark.suite("slow")
def test_an_update_of_qemu_resumes_what_it_can_and_explains_the_rest(own_home, prefix):
    tine, qemu, original = own_home, prefix / "bin" / QEMU.name, QEMU.read_bytes()
    install(qemu, original)
    tine.environment["PATH"] = f"{qemu.parent}:{os.environ['PATH']}"
    (tine.home / "tine.conf").write_text("pool-size = 1\ngc-delay = never\n")
    vm = tine.create("--name", "main")
    vm.start_memo()
    vm.memo("kept")
    vm.exec("echo on disk > /root/note")
    vm.remove_init()
    tine.snapshot(vm, "--name", "saved")
    tine.run("suspend", vm)
    [waiting] = wait_for(lambda: tine.qemu_pids(waiting=True))

    install(qemu, original)
    tine.run("resume", vm)
    assert vm.memo() == ["kept"]
    assert os.path.samefile(f"/proc/{vm.inspect()['pid']}/exe", qemu)
    assert not process_exists(waiting)

    machine = vm.inspect()["machine"]
    kind = machine["machine_type"]
    install(qemu, original.replace(b"movbe\0", b"mobve\0"))
    assert "lacks: movbe;" in tine.refuses("fork", "saved")

    install(qemu, original.replace(kind.encode(), kind[:-3].encode() + b"0.0"))
    reason = f"needs the machine type {kind}, which this QEMU does not have"
    before = tine.inventory()
    for verb in ("fork main", "fork saved", "create saved", "rollback main saved"):
        assert reason in tine.refuses(*verb.split())
    assert tine.inventory() == before
    assert vm.memo() == ["kept"]

    tine.run("suspend", vm)
    error = tine.refuses("resume", vm)
    assert reason in error and "--cold" in error
    listed = [finding["detail"] for finding in tine.json("doctor") if finding["subject"] == "state"]
    assert all(reason in detail for detail in listed)
    assert {"main", "saved"} <= {detail.split("'")[1] for detail in listed}

    tine.run("resume", "--cold", vm)
    assert vm.output("cat /root/note") == "on disk"
