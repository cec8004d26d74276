"""Guests under KVM: this host's if it works, and otherwise that of an emulated host. There a boot
takes a minute or more, so the tests share one."""
import pathlib
import re
import subprocess

import pytest

import load
from harness import COMMAND_TIMEOUT_S, disposable_home, wait_for
from kvm_host import NestedTine, emulated_host

pytestmark = pytest.mark.suite("kvm")

OPTIONS = ("--accel", "kvm", "--memory", "512M")


@pytest.fixture(scope="module")
def kvm_home(seed, tmp_path_factory):
    with disposable_home(seed) as own:
        if own.create().inspect()["machine"]["accelerator"] == "kvm":
            own.clear()
            yield own
            return
    with emulated_host(seed, tmp_path_factory.mktemp("host")) as nested:
        yield nested


@pytest.fixture(scope="module")
def loaded(kvm_home):
    """A snapshot of a guest with 2 CPUs, which are busy with programs/load.c."""
    vm = kvm_home.create(*OPTIONS, "--cpus", "2")
    vm.remove_init()
    vm.start_memo()
    load.start(vm)
    kvm_home.kept = {kvm_home.snapshot(vm, "--name", "loaded")}
    kvm_home.clear()
    return "loaded"


@pytest.fixture
def tine(kvm_home):
    yield kvm_home
    kvm_home.clear()


@pytest.fixture
def vm(tine, loaded):
    return tine.create(loaded, "--name", "main")


def on_host(tine, script):
    """Runs it where the engine runs, as its user."""
    return subprocess.run([*tine.wrapper, "bash", "-ec", script], env=tine.environment, check=True,
                          text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          timeout=COMMAND_TIMEOUT_S).stdout.strip()


def cpu_flags(cpuinfo):
    return set(re.search(r"^flags\s*: (.*)", cpuinfo, re.M)[1].split())


def test_a_guest_runs_on_kvm_with_the_hosts_cpu(tine, vm):
    machine = vm.inspect()["machine"]
    host = on_host(tine, "cat /proc/cpuinfo")
    flags = cpu_flags(vm.output("cat /proc/cpuinfo"))

    assert vm.output("systemd-detect-virt; nproc").split() == ["kvm", "2"]
    assert machine["accelerator"] == tine.json("engine status")["accelerator"] == "kvm"
    assert machine["cpu_vendor"] in host
    wanted = {"aes", "avx", "avx2", "bmi2", "fma", "movbe", "rdrand"} & cpu_flags(host)
    assert wanted <= set(machine["cpu_features"])
    # The SVM of QEMU 7.2 does not intercept XSETBV, so under it a guest's kernel gives up XSAVE.
    if isinstance(tine, NestedTine) and tine.machine.inspect()["machine"]["machine_type"].endswith(
            "-7.2"):
        wanted -= {"avx", "avx2", "fma"}
    assert wanted <= flags
    assert not {"svm", "vmx"} & flags


def test_forks_of_forks_have_their_memory_and_disk_whole_and_their_own(tine, vm):
    # Two at a time, since the emulated host has one CPU.
    for words in (["a"], ["a", "b"], ["a", "b", "c"]):
        vm.memo(words[-1])
        parent, [vm] = vm, tine.fork(vm)

        load.check(parent, vm)
        assert parent.memo("own") == [*words, "own"] and vm.memo() == words
        assert len({each.output("cat /proc/sys/kernel/random/uuid") for each in (parent, vm)}) == 2
        tine.run("rm", "--force", parent)

    assert len(load.rounds(vm)) == 2


def test_a_suspended_vm_resumes_from_the_store_and_shares_its_memory(tine, vm):
    vm.exec("yes data | head -c 48M > /dev/shm/data; cksum /dev/shm/data > /root/sum")
    tine.run("suspend", vm)
    on_host(tine, 'rm "$TINE_HOME"/cache/*.ram')
    tine.run("resume", vm)
    load.check(vm)
    tine.snapshot(vm, "--name", "resumed")
    tine.run("rm", "--force", vm)
    on_host(tine, 'for image in "$TINE_HOME"/cache/*.ram; do sync "$image";'
                  ' dd if="$image" iflag=nocache count=0 status=none; done')

    reader = tine.create("resumed")
    before_kib = private_kib(tine, reader)
    reader.exec("cksum /dev/shm/data | cmp - /root/sum")

    assert private_kib(tine, reader) - before_kib < 24 << 10


def mapping(tine, vm):
    """What smaps says of the guest's RAM."""
    return on_host(tine, rf"sed -n '/\.ram/,/VmFlags/p' /proc/{vm.inspect()['pid']}/smaps")


def private_kib(tine, vm):
    return sum(map(int, re.findall(r"Anonymous:\s+(\d+)", mapping(tine, vm))))


def test_a_rollback_brings_back_memory_and_disk(tine, vm):
    vm.memo("kept")
    snapshot = tine.snapshot(vm)
    vm.memo("lost")
    vm.exec("touch /root/lost")

    tine.run("rollback", vm, snapshot)

    load.check(vm)
    assert vm.memo() == ["kept"] and not vm.succeeds("test -e /root/lost")


def test_a_guest_moves_to_a_fresh_memory_image_and_gives_back_free_pages(tine, vm):
    pid, image = vm.inspect()["pid"], mapping(tine, vm).split()[5]
    vm.exec("yes data | head -c 64M > /dev/shm/data; cksum /dev/shm/data > /root/sum")

    tine.snapshot(vm)
    wait_for(lambda: image not in mapping(tine, vm))

    assert vm.inspect()["pid"] == pid
    load.check(vm)
    vm.exec("cksum /dev/shm/data | cmp - /root/sum; head -c 100M /dev/zero > /dev/shm/more")
    full_kib = private_kib(tine, vm)
    vm.exec("rm /dev/shm/more")
    wait_for(lambda: private_kib(tine, vm) < full_kib - (50 << 10))
    load.check(vm, *tine.fork(vm))


def test_the_clock_is_right_after_a_resume_and_never_goes_back(tine, vm):
    vm.exec("date -s '3 weeks ago'")
    uptime_s = float(vm.output("cut -d' ' -f1 /proc/uptime"))
    tine.run("suspend", vm)
    tine.run("resume", vm)

    earliest = float(on_host(tine, "date +%s.%N"))
    now = float(vm.output("date +%s.%N"))
    latest = float(on_host(tine, "date +%s.%N"))

    assert earliest - 30 < now < latest + 1
    assert float(vm.output("cut -d' ' -f1 /proc/uptime")) > uptime_s
    assert "kvm-clock" in vm.output("cat /sys/devices/system/clocksource/*/available_clocksource")


def test_a_new_engine_adopts_a_guest_and_forks_it(tine, vm):
    vm.memo("adopted")
    pid = vm.inspect()["pid"]

    on_host(tine, f"kill -KILL {tine.engine_pid()}")

    wait_for(lambda: tine.run("ls", status=None).returncode == 0)
    [child] = tine.fork(vm)
    assert vm.inspect()["pid"] == pid and child.memo() == ["adopted"]
    load.check(vm, child)


def test_a_guest_reboots_under_kvm(tine, vm):
    boot_id = vm.output("sync; cat /proc/sys/kernel/random/boot_id")
    pid = vm.inspect()["pid"]

    vm.exec("echo b > /proc/sysrq-trigger", status=None)

    wait_for(lambda: vm.inspect()["pid"] not in (0, pid))
    assert vm.output("cat /proc/sys/kernel/random/boot_id") != boot_id
    assert vm.succeeds("test -s /root/load") and vm.inspect()["machine"]["accelerator"] == "kvm"


def test_memory_resumes_whatever_a_probe_has_found(tine, vm):
    tine.run("suspend", vm)
    on_host(tine, 'sed -i "2s/.*/slow 1/" "$TINE_HOME/kvm-verdict"')
    assert "test KVM again later" in tine.run("doctor", status=None).stdout

    tine.run("resume", vm)

    load.check(vm)
    assert "test KVM again later" not in tine.run("doctor", status=None).stdout


@pytest.mark.parametrize("has_engine", [True, False])
def test_a_guest_that_kvm_has_stopped_is_failed_and_not_saved(tine, vm, has_engine):
    load.install(vm, "kvm-error")
    if has_engine:
        assert "KVM stopped the guest" in vm.exec("kvm-error", status=None).stderr
    else:
        log = pathlib.Path(on_host(tine, f"readlink /proc/{vm.inspect()['pid']}/fd/2"))
        vm.detach("sleep 10; kvm-error")
        tine.run("engine", "stop")
        wait_for(lambda: "KVM internal error" in on_host(tine, f"cat {log}"))

    wait_for(lambda: vm.state() == "failed")
    assert "KVM stopped the guest" in vm.inspect()["failure"]
    assert "--cold" in tine.refuses("suspend", vm)


def test_a_guest_of_a_nested_guest_runs_on_in_its_forks(tine, loaded):
    vm = tine.create(loaded, "--cold", "--nested", "--cpus", "1")
    load.start(vm, "nested-guest")

    [child] = tine.fork(vm)
    load.check(vm, child)
    tine.run("rm", "--force", vm)
    tine.run("suspend", child)
    tine.run("resume", child)

    load.check(child)
