"""A full disk fails an operation with the cause and harms nothing, and Tine can still make room."""
import os
import socket

import pytest

from faults import Faults
from harness import wait_for
from small_disks import small_disks

NO_SPACE = "No space left on device"
SETTINGS = "gc-delay = never\n"
EVERYTHING = ("bytes", "inodes")
# Memory, and what the disk itself has rather than the guest's cache of it.
DIGEST = "md5sum < /dev/shm/noise; dd if=/root/noise iflag=direct bs=1M status=none | md5sum"
COPY = "dd if=/dev/shm/noise of=/root/copy bs=1M oflag=direct conv=fsync"
COMPARE = "dd if=/root/copy iflag=direct bs=1M | cmp - /dev/shm/noise"


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def disks(seed, faults):
    """A full disk must stay full, so nothing that frees room runs in the background. A move does,
    when it gives up the image that it was writing."""
    with small_disks(seed) as disks, faults.armed("move.begin", "fail always"):
        disks.tine.environment |= faults.environment
        (disks.tine.home / "tine.conf").write_text(SETTINGS)
        yield disks


@pytest.fixture(scope="module")
def tine(disks):
    return disks.tine


@pytest.fixture(scope="module")
def vm(tine):
    vm = tine.create("--name", "main")
    tine.snapshot(vm, "--name", "saved")
    tine.run("compact")  # or free pages inside the store would have room for a snapshot
    return vm


def make_noise(vm):
    """Returns the digest. Nothing can compress it, and the store has none of it."""
    return vm.output("head -c 1M /dev/urandom > /dev/shm/noise;"
                     f"head -c 256K /dev/urandom > /root/noise; sync; {DIGEST}")


def contents(tine):
    return (tine.names("snapshots"), [(vm["name"], vm.get("pid")) for vm in tine.json("ls")],
            [os.listdir(tine.home / folder) for folder in ("disks", "exports", "audit")])


def assert_all_refused(tine, cause, *commands):
    before = contents(tine)
    for command in commands:
        assert cause in tine.refuses(*command.split()), command
        assert contents(tine) == before, command


def assert_a_retry_captures(tine, vm, digest):
    """The fork starts from the store."""
    assert vm.output(DIGEST) == digest
    fork, = tine.fork(tine.snapshot(vm))
    assert fork.output(DIGEST) == digest
    tine.run("rm", "--force", fork)


def test_a_home_without_bytes_refuses_what_needs_room(disks, tine, vm):
    digest = make_noise(vm)

    with disks.full(disks.home, "bytes"):
        assert_all_refused(tine, NO_SPACE, "snapshot main", "suspend main", "fork main -n 2",
                           "rollback main saved", "fork saved", "create")

    assert_a_retry_captures(tine, vm, digest)


def test_a_home_without_inodes_refuses_new_vms(disks, tine, vm):
    digest = make_noise(vm)

    with disks.full(disks.home, "inodes"):
        assert_all_refused(tine, NO_SPACE, "fork saved", "create", "fork main")
        snapshot = tine.snapshot(vm)

    fork, = tine.fork(snapshot)
    assert fork.output(DIGEST) == vm.output(DIGEST) == digest
    tine.run("rm", "--force", fork)


def test_a_full_runtime_folder_is_named_and_the_engine_still_starts(disks, tine, vm):
    digest = make_noise(vm)

    with disks.full(disks.runtime, *EVERYTHING):
        assert_all_refused(tine, NO_SPACE, "fork saved")
        tine.run("engine", "stop")
        assert vm.output(DIGEST) == digest
    with disks.full(disks.runtime, "bytes"):
        assert_all_refused(tine, NO_SPACE, "fork saved")
        tine.run("rm", tine.snapshot(vm))

    assert_a_retry_captures(tine, vm, digest)


def test_a_guest_keeps_its_network_when_its_packets_cannot_be_captured(disks, tine, vm):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        tine.run("policy", vm, "--allow", f"host.tine.internal:{port}", "--pcap")
        client = vm.spawn(f"exec cat 3<>/dev/tcp/host.tine.internal/{port} <&3 >&3")
        with server.accept()[0] as guest:
            guest.sendall(b"kept")
            assert guest.recv(4, socket.MSG_WAITALL) == b"kept"
            tine.run("audit", vm, "--pcap", "-", text=False)

            with disks.full(disks.home, "bytes"):
                guest.sendall(bytes(20_000))
                assert guest.recv(20_000, socket.MSG_WAITALL) == bytes(20_000)
                capture = tine.run("audit", vm, "--pcap", "-", text=False).stdout
    client.communicate()

    assert b"kept" in capture and len(capture) < 20_000
    wait_for(lambda: "bytes of the capture" in tine.run("audit", vm).stdout)


def test_a_guest_that_cannot_write_shows_as_paused_and_goes_on_when_there_is_room(disks, tine, vm):
    digest = make_noise(vm)
    spare, = tine.fork("saved")
    spare.exec("dd if=/dev/zero of=/root/ballast bs=1M count=8 oflag=direct")
    # Memory that it has never touched must need no room either.
    writer = vm.spawn(f"echo; read; head -c 16M /dev/zero > /dev/shm/fresh; {COPY}", "-i")
    writer.stdout.readline()

    with disks.full(disks.home, *EVERYTHING):
        writer.stdin.write(b"\n")
        writer.stdin.flush()
        wait_for(lambda: vm.inspect()["pause_reason"])
        assert "no space left" in vm.inspect()["pause_reason"]
        assert "paused" in tine.run("ls").stdout
        assert writer.poll() is None

        tine.run("rm", "--force", spare)

        writer.communicate()
        assert writer.returncode == 0
        wait_for(lambda: not vm.inspect()["pause_reason"])

    assert vm.succeeds(COMPARE)
    assert_a_retry_captures(tine, vm, digest)


def test_the_engine_restarts_beside_a_paused_guest_and_makes_room(disks, tine, vm):
    digest = make_noise(vm)
    unwanted = tine.snapshot(vm)
    stopped, = tine.fork("saved")
    vm.exec("rm -f /root/copy; mkfifo /run/go")
    writer = vm.detach(f"read < /run/go; {COPY}")
    trigger = vm.spawn("echo; read; echo > /run/go", "-i")
    trigger.stdout.readline()

    with disks.full(disks.home, *EVERYTHING):
        trigger.stdin.write(b"\n")
        trigger.stdin.flush()
        wait_for(lambda: vm.inspect()["pause_reason"])
        tine.run("engine", "stop")
        trigger.communicate()
        disks.fill(disks.home, *EVERYTHING)
        wait_for(lambda: vm.inspect()["pause_reason"])
        for command in ("stop", "--force", stopped), ("rm", stopped), ("rm", unwanted), ("gc",):
            disks.fill(disks.home, *EVERYTHING)
            tine.run(*command)

    tine.run("proc", "wait", vm, writer)
    assert vm.succeeds(COMPARE)
    assert_a_retry_captures(tine, vm, digest)


def test_a_forced_stop_succeeds_where_even_a_flush_needs_room(faults, tine, vm):
    """As it does on a file system that copies on write."""
    stopped, = tine.fork("saved")

    with faults.armed("overlay.mark", "full always"):
        writer = stopped.spawn("echo text > /root/note; sync")
        wait_for(lambda: stopped.inspect()["pause_reason"])
        tine.run("stop", "--force", stopped)

    writer.communicate()
    assert stopped.state() == "stopped"
    tine.run("rm", stopped)


def test_a_guest_that_is_paused_for_lack_of_room_shuts_down_cleanly(disks, tine, vm):
    stopped, = tine.fork("saved")
    writer = stopped.spawn("echo; read; head -c 256K /dev/urandom > /root/noise; sync", "-i")
    writer.stdout.readline()

    with disks.full(disks.home, "bytes"):
        writer.stdin.write(b"\n")
        writer.stdin.flush()
        wait_for(lambda: stopped.inspect()["pause_reason"])
        tine.run("stop", stopped)
        assert stopped.state() == "stopped"
        disks.fill(disks.home, "bytes")
        tine.run("rm", stopped)

    writer.communicate()


def test_a_quota_is_named_and_a_retry_captures_everything(tine, vm):
    digest = make_noise(vm)
    unwanted = tine.names("snapshots")[-1]
    settings = tine.home / "tine.conf"
    settings.write_text(SETTINGS + "store-quota = 64M\n")
    tine.run("engine", "stop")

    assert_all_refused(tine, "quota", "snapshot main", "suspend main", "fork main",
                       "rollback main saved")
    tine.run("rm", unwanted)
    tine.run("gc")

    settings.write_text(SETTINGS)
    tine.run("engine", "stop")
    assert_a_retry_captures(tine, vm, digest)


def test_an_engine_with_no_vm_running_starts_on_a_full_disk(disks, tine, vm):
    digest = make_noise(vm)
    tine.run("suspend", vm)
    tine.run("engine", "stop")

    with disks.full(disks.home, *EVERYTHING):
        assert_all_refused(tine, NO_SPACE, "resume main")
        tine.run("rm", "saved")
        disks.fill(disks.home, *EVERYTHING)
        tine.run("gc", "--cache")
    with disks.full(disks.home, "bytes"):
        assert_all_refused(tine, NO_SPACE, "resume main")
        assert os.listdir(tine.home / "cache") == []

    tine.run("resume", vm)
    assert vm.output(DIGEST) == digest
    assert "snapshotted" in tine.run("audit", vm).stdout
    tine.run("fsck")
