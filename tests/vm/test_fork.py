"""A fork is its parent at one instant, and from then on nobody else."""
import time

import pytest

from harness import MIB, wait_for


def test_fork_has_the_parents_processes_memory_and_unsynced_writes(tine, vm):
    vm.start_memo()
    vm.memo("before")
    # A disk that has written little gets no share of the dirty limit, and so is flushed at once.
    vm.exec("sysctl -q vm.dirty_writeback_centisecs=0; echo 90 > /sys/block/vda/bdi/min_ratio")
    vm.exec("head -c 4M /dev/urandom > /root/unsynced")
    checksum = vm.output("sha256sum /root/unsynced")

    [child] = tine.fork(vm)

    assert int(child.output("awk '/^Dirty:/ {print $2}' /proc/meminfo")) >= 4096
    assert child.memo() == ["before"]
    assert child.output("sha256sum /root/unsynced") == checksum


def test_forks_do_not_see_each_others_writes(tine, vm):
    vm.start_memo()
    vm.exec("echo common > /root/note; sync")
    family = [vm, *tine.fork(vm, count=3)]

    for member in family:
        member.memo(member.name)
        member.exec(f"echo {member} >> /root/note; sync; echo 3 > /proc/sys/vm/drop_caches")

    for member in family:
        assert member.memo() == [member.name]
        assert member.output("cat /root/note").split() == ["common", member.name]


@pytest.mark.suite("slow")
def test_forks_of_forks_work_ten_deep_without_their_ancestors(tine, vm):
    vm.start_memo()
    words = [f"level{depth}" for depth in range(10)]
    for word in words:
        vm.memo(word)
        vm.exec(f"echo {word} >> /root/trail; sync")
        [child] = tine.fork(vm, "--name", word)
        tine.run("rm", "--force", vm, child.inspect()["snapshot"])
        vm = child

    assert vm.memo() == words
    assert vm.output("echo 3 > /proc/sys/vm/drop_caches; cat /root/trail").split() == words


# In a fork it writes five more files. In the parent it goes on until it is told.
WRITER = """
mkdir -p /root/$1; cd /root/$1
for ((i = 0; ; i++)); do
    read -r name < /proc/sys/kernel/hostname
    [[ -e /run/stop ]] || { [[ $name != "$HOSTNAME" ]] && ((++forked > 5)); } && break
    head -c $((RANDOM * 8 + 1)) /dev/urandom > $((i % 40))
    sha256sum $((i % 40)) > $((i % 40)).sum
    ((i % 3)) || sync $((i % 40))
done
"""


@pytest.mark.suite("slow")
def test_forks_of_a_busy_vm_with_two_cpus_are_consistent(tine, vm):
    vm.remove_init()
    vm = tine.create(tine.snapshot(vm), "--cold", "--cpus", "2")
    writers = [vm.detach(f"set -- {folder}; {WRITER}") for folder in ("a", "b")]
    flood = vm.spawn("echo $$ > /run/flood; exec yes flood")
    wait_for(lambda: vm.succeeds("test -e /root/a/9.sum"))

    def fork():
        [child] = tine.fork(vm)
        child.exec("kill $(< /run/flood); true")
        return child

    # First with its output backed up, then with it flowing.
    children = [fork()]
    assert flood.stdout.read(6 * MIB) == b"flood\n" * MIB
    children.append(fork())
    vm.exec("touch /run/stop")
    assert flood.stdout.read(12 * MIB) == b"flood\n" * 2 * MIB
    flood.kill()
    flood.communicate()

    for member in [vm, *children]:
        for writer in writers:
            tine.run("proc", "wait", member, writer)
        checked = member.output("sync; echo 3 > /proc/sys/vm/drop_caches; set -e; "
                                "for d in a b; do cd /root/$d; cat *.sum | sha256sum -c; done")
        assert checked.count(": OK") >= 10
        assert member.output("nproc; cat /sys/fs/ext4/vda/errors_count").split() == ["2", "0"]
        member.exec("echo u > /proc/sysrq-trigger;"
                    "until dmesg | grep 'Remount complete'; do :; done; e2fsck -fn /dev/vda")


def test_forks_are_numbered_on_from_names_in_use(tine, vm):
    tine.fork(vm, "--name", "try-7")

    assert [f.name for f in tine.fork(vm, "--prefix", "try", count=2)] == ["try-8", "try-9"]
    assert [f.name for f in tine.fork(vm)] == ["main-1"]


def test_a_suspended_vm_can_be_forked_and_stays_suspended(tine, vm):
    vm.start_memo()
    vm.memo("asleep")
    tine.run("suspend", vm)

    [child] = tine.fork(vm)

    assert child.memo() == ["asleep"]
    assert vm.state() == "suspended"


def test_an_interrupted_fork_leaves_nothing(tine, vm):
    before = tine.inventory()
    client = tine.spawn("fork", vm, "-n", 200)
    wait_for(lambda: len(tine.qemu_pids()) > 3)

    client.kill()
    client.communicate()

    wait_for(lambda: tine.inventory() == before)
    assert vm.output("echo alive") == "alive"


IDENTITY = "hostname; cat /etc/hostname /etc/machine-id; head -c 16 /dev/urandom | base64"


def assert_clock_is_right(vm):
    before = time.time()
    guest = float(vm.output("date +%s.%N"))
    assert before - 1 < guest < time.time() + 1


def test_each_fork_has_its_own_identity_and_the_right_time(tine, vm):
    vm.exec("date -s '40 days ago'")
    forks = tine.fork(tine.snapshot(vm), "--prefix", "twin", count=3)

    reports = [fork.output(IDENTITY).split() for fork in forks]

    for fork, report in zip(forks, reports):
        assert report[:3] == [fork.name, fork.name, fork.inspect()["id"]]
        assert_clock_is_right(fork)
        assert not fork.succeeds("dmesg | grep -iE 'stall|lockup|hung|blocked for|unstable'")
        assert fork.output("systemctl is-system-running") == "running"
    assert len({report[3] for report in reports}) == 3


def test_an_exact_fork_keeps_clock_and_identity_and_runs_no_hook(tine, vm):
    install_hook(vm)
    vm.exec("date -s '2001-02-03 04:05'")

    [twin] = tine.fork(vm, "--exact")

    assert twin.output(IDENTITY).split()[:3] == vm.output(IDENTITY).split()[:3]
    assert twin.output("date +%F") == "2001-02-03"
    assert not twin.succeeds("test -e /run/events")


def install_hook(vm):
    vm.exec("mkdir -p /etc/tine/hooks.d; cd /etc/tine/hooks.d; cat > note; chmod +x note", "-i",
            input='#!/bin/sh\necho "$1:$(hostname)" >> /run/events\n')


def test_hooks_run_after_a_fork_and_a_resume(tine, vm):
    install_hook(vm)

    [child] = tine.fork(vm, "--name", "child")
    wait_for(lambda: child.succeeds("test -s /run/events"))
    child.exec("date -s '3 weeks ago'")
    tine.run("suspend", child)
    tine.run("resume", child)
    wait_for(lambda: child.succeeds("grep resume /run/events"))

    assert child.output("cat /run/events").split() == ["fork:child", "resume:child"]
    assert_clock_is_right(child)
    assert not vm.succeeds("test -e /run/events")
