"""Processes that wait for a guest, and guests that move to a fresh memory image, go unnoticed."""
import hashlib
import os
import pathlib
import re
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults import Faults
from harness import MIB, Tine, kill, process_exists, process_status, wait_for

POOL_SIZE = 4


def full_pool(tine, vm):
    """A new engine has a shelf for this VM's profile alone."""
    tine.run("engine", "stop")
    tine.snapshot(vm)
    wait_for(lambda: len(tine.qemu_pids(waiting=True)) == POOL_SIZE)
    return tine.qemu_pids(waiting=True)


def mapped_image(pid):
    maps = pathlib.Path(f"/proc/{pid}/maps").read_text()
    return {line.split()[5] for line in maps.splitlines() if ".ram" in line}


def private_bytes(pid):
    """Of the guest's memory alone. The rest of QEMU grows as it translates the guest's code."""
    areas = pathlib.Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"\.ram\b.*?^Anonymous: +(\d+)", areas, re.S | re.M))) * 1024


def test_a_fork_takes_a_waiting_process_and_passes_over_a_dead_one(tine, vm):
    vm.start_memo()
    vm.memo("kept")
    waiting = full_pool(tine, vm)

    [first] = tine.fork(vm)
    assert first.inspect()["pid"] in waiting

    wait_for(lambda: len(tine.qemu_pids(waiting=True)) == POOL_SIZE)
    for pid in tine.qemu_pids(waiting=True):
        kill(pid)
    [second] = tine.fork(vm)
    assert first.memo() == second.memo() == ["kept"]


def test_more_processes_wait_after_a_request_for_many(tine, vm):
    full_pool(tine, vm)

    children = tine.fork(vm, count=POOL_SIZE + 2)

    wait_for(lambda: len(tine.qemu_pids(waiting=True)) == POOL_SIZE + 2)
    assert [child.output("hostname") for child in children] == [child.name for child in children]
    tine.run("engine", "stop")


def test_forks_that_were_frozen_when_their_engine_died_are_removed(own_home, tmp_path):
    faults = Faults(tmp_path)
    tine = Tine(own_home.home, **faults.environment)
    vm = tine.create()
    with faults.armed("start.ready", "wait"):
        with tine.spawn("fork", vm, "-n", os.cpu_count() + 1):
            faults.await_fired("start.ready")
            assert "T" in [process_status(pid)["State"][0] for pid in tine.qemu_pids()]
            kill(tine.engine_pid())

    assert tine.names() == [vm.name] and tine.qemu_pids() == [vm.inspect()["pid"]]


def test_waiting_processes_end_with_their_engine(tine, vm):
    oldest = min(full_pool(tine, vm))

    kill(tine.engine_pid(), signal.SIGKILL)

    wait_for(lambda: not process_exists(oldest))
    assert vm.output("echo alive") == "alive"
    tine.snapshot(vm)
    tine.run("engine", "stop")
    assert tine.qemu_pids(waiting=True) == []


def test_the_pool_can_be_turned_off(tine, vm):
    tine.run("engine", "stop")
    assert "TINE_POOL_SIZE" in Tine(tine.home, TINE_POOL_SIZE="some").refuses("ls")

    [child] = Tine(tine.home, TINE_POOL_SIZE="0").fork(vm)

    assert child.output("hostname") == child.name
    assert tine.qemu_pids(waiting=True) == []
    tine.run("engine", "stop")


def test_no_qemu_can_write_to_a_memory_image(tine, vm):
    pid = vm.inspect()["pid"]
    [image] = mapped_image(pid)

    assert stat.S_IMODE(os.stat(image).st_mode) == 0o400
    assert image not in [os.readlink(path) for path in pathlib.Path(f"/proc/{pid}/fd").iterdir()]


def test_a_busy_vm_moves_to_a_fresh_image_and_loses_nothing(tine):
    tine.run("gc", "--cache")  # a start from an image that is only near has a move of its own
    vm = tine.create()
    pid = vm.inspect()["pid"]
    checksum = vm.output("head -c 120M /dev/urandom > /dev/shm/data; md5sum /dev/shm/data")
    churn = vm.detach("set -e; until test -e /run/stop; do"
                      " head -c 1M /dev/urandom | tee /dev/shm/churn | md5sum > /run/sum;"
                      " md5sum < /dev/shm/churn | cmp - /run/sum; done")
    old_image, old_private = mapped_image(pid), private_bytes(pid)
    echo = vm.spawn("cat", "-i", bufsize=0)
    sent = hashlib.sha256()

    with ThreadPoolExecutor() as threads:
        echoed = threads.submit(lambda: hashlib.file_digest(echo.stdout, "sha256"))
        snapshot = threads.submit(tine.snapshot, vm)

        def send_until_moved():
            chunk = os.urandom(4096)
            sent.update(chunk)
            echo.stdin.write(chunk)
            return not mapped_image(pid) & old_image

        try:
            wait_for(send_until_moved)
        finally:
            echo.stdin.close()

    assert snapshot.result() and echo.wait() == 0
    assert echoed.result().digest() == sent.digest()
    assert vm.inspect()["pid"] == pid
    wait_for(lambda: private_bytes(pid) < old_private - 60 * MIB)
    vm.exec("touch /run/stop")
    tine.run("proc", "wait", vm, churn)

    # The next engine has no record of the move.
    kill(tine.engine_pid(), signal.SIGKILL)
    [child] = tine.fork(vm)
    assert child.output("md5sum /dev/shm/data") == vm.output("md5sum /dev/shm/data") == checksum


@pytest.mark.suite("slow")
def test_a_fork_that_starts_far_from_its_image_comes_to_share_its_parents(tine, vm):
    checksum = vm.output("head -c 60M /dev/urandom > /dev/shm/data; md5sum /dev/shm/data")
    old_image = mapped_image(vm.inspect()["pid"])

    [child] = tine.fork(vm)

    pids = vm.inspect()["pid"], child.inspect()["pid"]
    wait_for(lambda: mapped_image(pids[0]) == mapped_image(pids[1]) != old_image)
    assert child.output("md5sum /dev/shm/data") == checksum
