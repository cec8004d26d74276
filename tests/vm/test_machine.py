"""What a guest's machine has: its CPU, nesting, and memory that it frees or fills."""
import pathlib
import re

import pytest

import load
from harness import MIB, wait_for


def private_bytes(vm):
    maps = pathlib.Path(f"/proc/{vm.inspect()['pid']}/smaps").read_text()
    return int(re.search(r"\.ram.*?Anonymous:\s+(\d+)", maps, re.S)[1]) << 10


def fill_memory(vm, mib):
    """Writes /dev/shm/f, in which no two pages are alike, and returns its checksum."""
    script = f'print "x" x 4088, pack("q", $_) for 1 .. {mib * 256}'
    checksum = vm.output(f"cd /dev/shm; perl -e '{script}' > f; cksum f")
    assert int(checksum.split()[1]) == mib * MIB
    return checksum


def test_an_emulated_cpu_is_of_x86_64_v3_and_is_recorded(tine):
    vm = tine.create("--accel", "tcg")
    machine = vm.inspect()["machine"]

    assert "x86-64-v3 (supported" in vm.output("/lib64/ld-linux-x86-64.so.2 --help")
    assert machine["cpu_vendor"] in vm.output("grep vendor_id /proc/cpuinfo")
    assert {"avx2", "fma", "rdrand"} <= set(machine["cpu_features"])
    assert not machine["nested"] and not vm.succeeds("test -e /dev/kvm")


def test_nesting_that_cannot_be_had_is_refused(tine, vm):
    assert "add --cold" in tine.refuses("create", tine.snapshot(vm), "--nested")
    assert "only AMD's CPU models can be nested" in tine.refuses(
        "create", "--nested", "--accel", "tcg", "--cpu", "Westmere")


@pytest.mark.suite("slow")
def test_an_emulated_guest_runs_guests_and_its_memory_is_not_saved(tine):
    vm = tine.create("--nested", "--accel", "tcg")
    load.start(vm, "nested-guest")

    for verb in ("snapshot", "fork", "suspend"):
        assert "nested VM under TCG" in tine.refuses(verb, vm)

    load.check(vm)
    tine.run("stop", "--force", vm)
    assert tine.json("inspect", tine.snapshot(vm))["machine"]["nested"]


@pytest.mark.suite("slow")
def test_memory_that_a_guest_frees_leaves_the_host_and_its_snapshots(tine, vm):
    fill_memory(vm, 200)
    assert private_bytes(vm) > 200 * MIB

    vm.exec("rm /dev/shm/f")

    wait_for(lambda: private_bytes(vm) < 64 * MIB)
    [child] = tine.fork(vm)
    assert private_bytes(child) < 96 * MIB and child.output("ls /dev/shm") == ""


@pytest.mark.suite("slow")
def test_a_busy_guest_that_has_written_much_is_captured_whole(tine):
    vm = tine.create()
    checksum = fill_memory(vm, 300)
    load.start(vm)

    [child] = tine.fork(vm)

    load.check(vm, child)
    assert child.output("cd /dev/shm; cksum f") == checksum
