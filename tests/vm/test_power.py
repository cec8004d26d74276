"""Reboots, power-offs and panics keep the disk."""
import socket

import pytest

from harness import kill, wait_for

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.mark.suite("slow")
def test_a_reboot_in_a_fork_boots_its_own_disk(tine, vm):
    [child] = tine.fork(vm, "--name", "child")
    first_boot = child.output(f"echo mine > /root/note; {BOOT_ID}")
    pid = child.inspect()["pid"]

    child.exec("reboot", status=None)

    wait_for(lambda: child.inspect().get("pid") != pid)
    assert child.state() == "running"
    assert child.output(BOOT_ID) != first_boot
    assert child.output("cat /root/note /etc/machine-id; hostname").split() == [
        "mine", child.inspect()["id"], "child"]
    assert vm.output(f"ls /root; {BOOT_ID}") == first_boot
    assert tine.fork(child)[0].output("cat /root/note") == "mine"


def test_stop_shuts_down_cleanly_and_resume_boots_again(tine, vm):
    vm.remove_init()  # systemd still runs, and shuts it down
    vm.exec("echo unsynced > /root/note")

    tine.run("stop", vm)

    assert vm.state() == "stopped" and tine.qemu_pids() == []
    tine.run("engine", "stop")
    tine.run("resume", vm)
    assert vm.output("cat /root/note") == "unsynced"
    assert not vm.succeeds("dmesg | grep 'recovery complete'")


def test_a_power_off_in_the_guest_leaves_it_stopped(tine, vm):
    vm.exec("poweroff", status=None)

    wait_for(lambda: vm.state() != "running")
    assert vm.state() == "stopped"


def test_a_panic_leaves_it_failed_with_the_consoles_last_lines(tine, vm):
    vm.remove_init()
    vm.exec("echo kept > /root/note; sync")

    crash = vm.exec("echo c > /proc/sysrq-trigger", status=125)

    assert "panicked" in crash.stderr
    wait_for(lambda: vm.state() != "running")
    assert vm.state() == "failed"
    assert "panicked" in vm.inspect()["failure"]
    assert "Kernel panic - not syncing: sysrq" in vm.inspect()["last_console_lines"]
    assert "--cold" in tine.refuses("resume", vm)
    tine.run("resume", vm, "--cold")
    assert vm.output("cat /root/note") == "kept"


def test_a_vm_whose_qemu_died_can_be_rolled_back(tine, vm):
    vm.start_memo()
    vm.memo("saved")
    snapshot = tine.snapshot(vm)

    kill(vm.inspect()["pid"])

    wait_for(lambda: vm.state() == "failed")
    assert vm.inspect()["failure"].startswith("QEMU died")
    tine.run("rollback", vm, snapshot)
    assert vm.memo() == ["saved"]


def test_a_vm_lost_while_no_engine_ran_has_failed(tine, vm):
    pid = vm.inspect()["pid"]
    tine.run("engine", "stop")

    kill(pid)

    assert vm.state() == "failed"


def test_a_cold_start_gives_more_cpus_space_and_memory_that_survives_above_4_gib(tine, vm):
    vm.remove_init()
    vm.exec("echo kept > /root/note; sync")

    big = tine.create(tine.snapshot(vm), "--cold", "--memory", "5G", "--cpus", 2, "--disk", "20G")

    assert big.output("cat /root/note; nproc").split() == ["kept", "2"]
    assert "more than one CPU" in tine.refuses("record", big, "--", "true", status=125)
    assert int(big.output("free -m | awk '/Mem/ {print $2}'")) > 4800
    assert int(big.output("df -BG --output=size / | tr -dc 0-9")) >= 19

    checksum = big.output("head -c 20M /dev/urandom > /dev/shm/data; md5sum /dev/shm/data")
    assert tine.fork(big)[0].output("md5sum /dev/shm/data") == checksum


def test_a_power_off_while_no_engine_ran_leaves_it_stopped(tine, vm):
    tine.run("engine", "stop")

    with socket.socket(socket.AF_UNIX) as console:
        console.connect(str(next(tine.home.glob("run/tine-*/console.sock")).resolve()))
        console.sendall(b"\npoweroff -f\n")
        assert any(b"Power down" in line for line in console.makefile("rb"))

    wait_for(lambda: vm.state() != "running")
    assert vm.state() == "stopped"


def test_force_does_not_wait_for_a_guest_that_will_not_shut_down(tine, vm):
    vm.exec("systemd-run -p TimeoutStopSec=infinity -p ExecStop='sh -c \"echo stuck > /dev/console;"
            " sleep infinity\"' sleep infinity")
    patient = tine.spawn("stop", vm)
    wait_for(lambda: "stuck" in tine.run("console", vm).stdout)

    tine.run("stop", "--force", vm)

    assert b"cancelled" in patient.communicate()[1]
    assert vm.state() == "stopped"
