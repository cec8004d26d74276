"""What is deleted or renamed under running VMs, with their engine there or not."""
import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import sys

import pytest

from crashes.processes import DISK_SERVER, ENGINE, QEMU, Processes
from harness import Tine, Vm, disposable_home, kill, process_exists, wait_for
from test_isolation import CONTAINER

WORKING_FILES = ("audit", "cache", "exports", "forwards", "run", "engine.lock", "tine.sock")
# What it has on its disk, as read from there and not from its own cache.
READ_DISK = "dd if=/root/note iflag=direct status=none"


@pytest.fixture
def tine(own_home):
    """The engine lacks CAP_SYS_PTRACE, and whatever a failed test leaves running is ended."""
    own_home.wrapper = [sys.executable, "-S", "-c", CONTAINER]
    own_home.processes = Processes(own_home.home)
    yield own_home
    own_home.processes.kill(ENGINE, QEMU, DISK_SERVER)
    for runtime in own_home.processes.runtimes:
        shutil.rmtree(runtime, ignore_errors=True)


@pytest.fixture
def vm(tine):
    vm = tine.create("--name", "main")
    vm.start_memo()
    vm.memo("kept")
    vm.exec("echo written > /root/note; sync")
    tine.processes.find()
    return vm


def assert_whole(vm):
    assert vm.memo() == ["kept"]
    assert vm.output(f"echo more > /root/more; sync; {READ_DISK}") == "written"


def assert_hibernates_and_leaves_nothing(tine, vm):
    tine.processes.find()
    tine.run("engine", "stop", "--hibernate")
    wait_for(lambda: not tine.processes.find(ENGINE, QEMU, DISK_SERVER))
    wait_for(lambda: vm.state() == "running")
    assert_whole(vm)


def delete(path):
    """As `rm -r` does, and again if the engine has put something back meanwhile."""
    wait_for(lambda: subprocess.run(["rm", "-rf", path]).returncode == 0)


def delete_runtime(tine):
    tine.processes.find()
    delete((tine.home / "run").resolve())


def forward_answers(address):
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.connect(address.removeprefix("unix:"))
        return True
    return False


def test_vms_outlast_the_loss_of_every_working_file_under_their_engine(tine, vm):
    before = tine.snapshot(vm)
    wait_for(lambda: tine.qemu_pids(waiting=True))
    tine.run("forward", vm, 80, "--listen", f"unix:{tine.home.parent}/port")
    pids = tine.engine_pid(), vm.inspect()["pid"]

    delete_runtime(tine)
    for name in WORKING_FILES:
        delete(tine.home / name)

    assert_whole(vm)
    [fork] = tine.fork(vm)
    assert_whole(fork)
    wait_for(lambda: forward_answers(f"{tine.home.parent}/port"))
    assert (tine.engine_pid(), vm.inspect()["pid"]) == pids
    assert "more" in tine.run("audit", vm).stdout
    assert "more" not in tine.run("audit", before).stdout
    tine.run("rm", "--force", fork)
    delete(tine.home / "audit")
    assert_hibernates_and_leaves_nothing(tine, vm)

    engine = tine.engine_pid()
    delete(tine.home / "tine.sock")
    tine.run("engine", "stop")
    assert not process_exists(engine)


@pytest.mark.suite("slow")
def test_vms_outlast_the_loss_of_the_runtime_folder_while_no_engine_runs(tine, vm):
    old_pid = vm.inspect()["pid"]
    tine.run("engine", "stop")
    folder = os.open((tine.home / "run").resolve(), os.O_RDONLY)
    with pytest.raises(BlockingIOError):  # which is how systemd-tmpfiles asks
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(folder)

    delete_runtime(tine)
    delete(tine.home / "exports")

    with disposable_home(tine.home) as copy:
        assert "is a copy" in Vm(copy, "main").inspect()["failure"]
    assert process_exists(old_pid)
    assert_whole(vm)
    wait_for(lambda: not process_exists(old_pid))
    assert_whole(vm)

    # libvirt would kill a QEMU that it cannot reconnect to.
    tine.run("engine", "stop")
    monitors = list(tine.home.glob("run/libvirt/lib/qemu/domain-*/monitor.sock"))
    assert monitors
    for monitor in monitors:
        monitor.unlink()
    assert_hibernates_and_leaves_nothing(tine, vm)


def test_vms_follow_a_home_that_is_renamed(tine, vm):
    pid = vm.inspect()["pid"]
    tine.run("forward", vm, 80, "--listen", f"unix:{tine.home.parent}/port")

    for name in "under-its-engine", "without-an-engine":
        old_home, old_server = tine.home, tine.disk_server_pid()
        tine.home = tine.processes.home = old_home.rename(old_home.with_name(name))
        tine.environment["TINE_HOME"] = str(tine.home)
        for verb in "start", "stop":  # a new home under the old name is not heir to the VMs
            Tine(old_home).run("engine", verb)
        if name == "under-its-engine":
            vm.inspect()  # until the engine has noticed, its background work uses the old name
        shutil.rmtree(old_home)

        assert vm.inspect()["pid"] == pid
        [forward] = vm.inspect()["forwards"]
        assert str(tine.home) in forward["address"] and forward_answers(forward["address"])
        assert_whole(vm)
        kill(old_server)
        assert_whole(vm)
        tine.run("engine", "stop")
        assert not old_home.exists()

    tine.run("fsck")
    assert_hibernates_and_leaves_nothing(tine, vm)


def test_a_home_whose_folders_are_links_keeps_its_vms_and_notices_a_store_moved_aside(tine):
    elsewhere = tine.home.with_name("elsewhere")
    elsewhere.mkdir()
    for name in "store", "disks", "cache":
        (tine.home / name).mkdir(exist_ok=True)
        (tine.home / name).symlink_to((tine.home / name).rename(elsewhere / name))
    pid = tine.create("--name", "main").inspect()["pid"]
    tine.processes.find()
    engine = tine.engine_pid()

    (tine.home / "store").rename(tine.home / "aside")
    wait_for(lambda: not process_exists(engine))
    (tine.home / "aside").rename(tine.home / "store")

    assert Vm(tine, "main").inspect()["pid"] == pid
    tine.snapshot("main")


def test_a_disk_that_has_lost_a_file_is_not_saved(tine, vm):
    [overlay] = tine.home.glob("disks/*/overlay-*")
    tine.run("engine", "stop")
    live = overlay.with_name("live").rename(tine.home / "live")
    assert "live has been deleted" in tine.refuses("snapshot", vm)
    assert_whole(vm)

    live.rename(overlay.with_name("live"))
    overlay.unlink()
    assert "an overlay" in tine.refuses("suspend", vm)


@pytest.mark.parametrize("engine_runs", [True, False])
def test_a_disk_that_is_deleted_is_not_saved_and_a_home_leaves_no_process(tine, engine_runs):
    tine.create()
    assert tine.processes.find(QEMU)
    delete(tine.home / "disks")
    assert "has been deleted" in tine.refuses("engine", "stop", "--hibernate")
    if not engine_runs:
        tine.run("engine", "stop")

    delete(tine.home)

    wait_for(lambda: not tine.processes.find(ENGINE, QEMU, DISK_SERVER))
    assert not tine.home.exists()


@pytest.mark.unsanitized
def test_an_engine_with_too_few_descriptors_leaves_vms_alone(tine, vm):
    pid = vm.inspect()["pid"]
    tine.run("engine", "stop")
    refusals = []

    for limit in range(8, 100):
        cramped = Tine(tine.home, wrapper=["prlimit", f"--nofile={limit}"])
        result = cramped.run("engine", "start", status=None)
        if result.returncode == 0:
            break
        refusals.append(result.stderr)
        assert process_exists(pid)

    tine.run("engine", "stop")
    assert vm.inspect()["pid"] == pid
    assert_whole(vm)
    assert refusals and all("open files" in refusal for refusal in refusals)
