"""VMs that sleep when idle, wake on use, go when their time is up, and outlast the host."""
import concurrent.futures
import shutil
import time

import pytest

from faults import Faults
from harness import Tine, Vm, kill, process_exists, wait_for
from test_ports import PORT, ask, connect, forward


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def home(shared_home, faults):
    """Its snapshot `echo` has a server that no `exec` stands behind. A pool would only add work."""
    shared_home.run("engine", "stop")
    tine = Tine(shared_home.home, TINE_POOL_SIZE="0", **faults.environment)
    vm = tine.create()
    vm.exec(f"systemd-run systemd-socket-activate -l 127.0.0.1:{PORT} --accept --inetd cat")
    wait_for(lambda: vm.succeeds(f"ss -ltn | grep :{PORT}"))
    tine.snapshot(vm, "--name", "echo")
    tine.run("rm", "--force", vm)
    yield tine
    tine.clear()
    tine.run("engine", "stop")


@pytest.fixture
def tine(home):
    yield home
    if names := home.names():
        home.run("rm", "--force", *names)
    assert home.qemu_pids() == home.vm_files() == []


@pytest.fixture
def vm(tine):
    return tine.create("echo")


def audit_events(vm):
    """The VM's own commands, and what was done to it."""
    events = [event for event in vm.tine.json("audit", vm) if event["vm_name"] == vm.name]
    return [event.get("action", event["kind"]) for event in events]


def await_sleep(vm):
    wait_for(lambda: vm.state() == "suspended")


def echo(connection, word):
    connection.sendall(word)
    return connection.recv(len(word))


def test_a_vm_stays_up_for_its_processes_and_calls(tine, vm):
    with tine.spawn("watch", vm, "/root") as watch:
        watch.stdout.readline()
        tine.run("set", vm, "--idle-suspend", "1s")
        other = tine.create("echo", "--idle-suspend", "2s")
        await_sleep(other)
        vm.detach("sleep 3")
        watch.kill()

    wait_for(lambda: "suspended" in audit_events(vm))

    assert audit_events(vm) == ["created", "command", "exit", "suspended"]
    wait_for(lambda: tine.qemu_pids() == [])


def test_traffic_keeps_a_vm_up_and_a_quiet_connection_outlasts_its_sleep(tine, vm, faults):
    with connect(forward(tine, vm)) as connection:
        moments = [time.monotonic()]
        tine.run("set", vm, "--idle-suspend", "1s")

        def has_talked_for_long():
            assert echo(connection, b"x") == b"x"
            moments.append(time.monotonic())
            return moments[-1] - moments[0] > 3

        wait_for(has_talked_for_long)
        tine.run("set", vm, "--idle-suspend", "off")
        has_talked_for_long()
        was_held_up = any(later - earlier > 1 for earlier, later in zip(moments, moments[2:]))
        assert "suspended" not in audit_events(vm) or was_held_up

        with faults.armed("vm.paused", "wait"):
            tine.run("set", vm, "--idle-suspend", "1s")
            faults.await_fired("vm.paused")
            connection.sendall(b"a")
            latecomer = vm.spawn("echo served")
        assert connection.recv(1) == b"a"
        assert latecomer.communicate() == (b"served\n", b"")

        await_sleep(vm)
        assert echo(connection, b"b") == b"b"

        await_sleep(vm)
        tine.run("rollback", vm, "echo", "--discard")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


def test_each_kind_of_use_wakes_a_vm(tine, vm, tmp_path):
    address = forward(tine, vm)
    vm.exec("echo remembered > /run/note")
    uses = [lambda: vm.output("cat /run/note") == "remembered",
            lambda: tine.run("cp", f"{vm}:/run/note", tmp_path) and (tmp_path / "note").exists(),
            lambda: ask(address, b"hello") == b"hello"]

    for use in uses:
        tine.run("suspend", vm)
        assert use()
        assert vm.state() == "running"

    tine.run("suspend", vm)
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert all(pool.map(lambda use: use(), uses * 4))
    assert audit_events(vm).count("resumed") == len(uses) + 1

    tine.run("stop", "--force", vm)
    assert f"tine resume {vm}" in tine.refuses("exec", vm, "true", status=125)
    with pytest.raises(OSError):
        ask(address)
    assert vm.state() == "stopped"


def test_rm_suspend_and_stop_take_a_vm_that_idled_as_if_it_ran(tine, faults):
    vm = tine.create("echo", "--idle-suspend", "1s")
    await_sleep(vm)
    assert vm.inspect()["dozing"]
    assert "use --force" in tine.refuses("rm", vm)
    assert not tine.json("suspend", vm)[0]["dozing"]
    for verb in "suspend", "stop":
        assert "it is suspended" in tine.refuses(verb, vm)

    vm.exec("echo remembered > /run/note")
    await_sleep(vm)
    tine.run("stop", "--force", vm)
    assert vm.state() == "stopped"
    disk_only = tine.snapshot(vm)
    assert not tine.json("inspect", disk_only)["has_memory"]

    tine.run("rollback", vm, tine.json("inspect", disk_only)["parent"], "--discard")
    assert vm.output("cat /run/note") == "remembered"
    await_sleep(vm)
    with faults.armed("vm.load", "fail"):  # which spares the time that a shutdown takes
        assert "did not wake" in tine.refuses("stop", vm)


def test_a_vm_that_cannot_wake_turns_callers_away_and_loses_nothing(tine, vm, faults):
    address = forward(tine, vm)
    tine.run("suspend", vm)

    with faults.armed("vm.load", "fail always"):
        assert "did not wake" in tine.refuses("exec", vm, "true", status=125)
        with pytest.raises(ConnectionResetError), connect(address) as connection:
            connection.recv(1)

    assert vm.state() == "suspended"
    assert ask(address, b"again") == b"again"


def test_forks_inherit_only_idle_suspend(tine):
    before = int(time.time() * 1000)
    vm = tine.create("echo", "--idle-suspend", "1h", "--delete-after", "2h")
    deadline = vm.inspect()["delete_unix_ms"]
    assert before <= deadline - 7_200_000 <= time.time() * 1000

    def timers(vm):
        schedule = vm.inspect()["schedule"]
        return schedule["idle_suspend_ms"], schedule["delete_after_ms"]

    assert timers(*tine.fork(vm)) == (3_600_000, 0)
    assert timers(*tine.fork(vm, "--idle-suspend", "off", "--delete-after", "1h")) == (0, 3_600_000)

    assert tine.json("set", vm, "--keep-last", 1)["delete_unix_ms"] == deadline
    assert tine.json("set", vm, "--delete-after", "2h")["delete_unix_ms"] > deadline
    assert not tine.json("set", vm, "--delete-after", "off").get("delete_unix_ms")
    for option in "--idle-suspend", "--delete-after":
        assert "at least 1s" in tine.refuses("set", vm, option, "999ms")
        assert "at most" in tine.refuses("fork", vm, option, "40000d")
    assert timers(vm) == (3_600_000, 0)


def test_timers_outlast_the_engine(tine, vm, faults):
    [removed] = tine.fork(vm)
    address = forward(tine, vm)
    removed.detach("sleep infinity")
    with faults.armed("timer.due", "wait always"):
        tine.run("set", vm, "--idle-suspend", "1s")
        tine.run("set", removed, "--delete-after", "1s")
        faults.await_fired("timer.due")
        kill(tine.engine_pid())
    assert len(tine.qemu_pids()) == 2

    wait_for(lambda: "removed" in audit_events(removed))
    assert tine.names() == [vm.name]
    await_sleep(vm)

    tine.run("engine", "stop")
    tine.run("engine", "start")
    assert ask(address, b"morning") == b"morning"


def test_a_reboot_of_the_host_loses_nothing(tine):
    first, second, asleep = tine.fork("echo", count=3)
    address = forward(tine, first)
    for vm in first, second:
        vm.exec(f"echo {vm} > /run/note; echo unsynced > /root/note")
    process = second.detach("exec sleep infinity")
    tine.run("suspend", asleep)
    processes = [*tine.qemu_pids(), tine.disk_server_pid()]
    tine.run("engine", "stop")
    assert all(map(process_exists, processes))

    tine.run("engine", "stop", "--hibernate")

    # Nothing is left for the host to kill, and the next boot has no use for memory images.
    wait_for(lambda: not any(map(process_exists, processes)))
    assert not (tine.home / "run").exists()
    shutil.rmtree(tine.home / "cache")
    tine.run("engine", "start")
    wait_for(lambda: first.state() == second.state() == "running")
    assert asleep.state() == "suspended"
    for vm in first, second:
        assert vm.output("cat /run/note /root/note").split() == [vm.name, "unsynced"]
    assert ask(address, b"back") == b"back"
    tine.run("proc", "kill", second, process)


def test_a_hibernation_that_fails_keeps_the_engine_and_can_be_tried_again(tine, faults):
    vms = tine.fork("echo", count=2)
    engine = tine.engine_pid()

    with faults.armed("snapshot.commit", "fail"):
        assert "cannot suspend" in tine.refuses("engine", "stop", "--hibernate")

    assert tine.engine_pid() == engine
    running, saved = sorted(vms, key=Vm.state)
    assert (running.state(), saved.state()) == ("running", "suspended")
    tine.run("suspend", saved)
    tine.run("engine", "stop", "--hibernate")
    wait_for(lambda: running.state() == "running")
    assert saved.state() == "suspended"


def test_removing_one_vm_does_not_call_off_the_hibernation_of_another(tine, faults):
    kept, removed = tine.fork("echo", count=2)

    with faults.armed("snapshot.commit", "wait always"):
        hibernation = tine.spawn("engine", "stop", "--hibernate")
        faults.await_fired("snapshot.commit")
        removal = tine.spawn("rm", "--force", removed)
        wait_for(lambda: len(tine.qemu_pids()) == 1)
    hibernation.communicate()
    removal.communicate()

    assert "suspended" in audit_events(kept)
