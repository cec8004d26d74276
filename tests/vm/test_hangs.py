"""A guest or a QEMU that hangs holds up no snapshot, no removal and no other VM."""
import collections
import os
import signal

import grpc

from harness import process_exists, process_status, wait_for

# Of each kind of call. A pool of threads with a bound of any usual size would run dry.
FLOOD = 80
CODES = grpc.StatusCode


def flood(tine, start_calls):
    """Returns the calls that `start_calls` makes, once most are waiting in the engine."""
    engine = tine.engine_pid()
    calls = [call for _ in range(FLOOD) for call in start_calls()]
    wait_for(lambda: int(process_status(engine)["Threads"]) > len(calls) // 2)
    return calls


def outcomes(calls):
    return collections.Counter(call.code() for call in calls)


def hang(vm, script, last_words):
    """Returns the client, which will get no answer."""
    client = vm.spawn(script)
    wait_for(lambda: last_words in vm.tine.run("console", vm).stdout)
    return client


def test_calls_that_wait_for_a_stopped_agent_hold_up_nothing(tine, vm, api):
    vm.start_memo()
    vm.memo("before")
    other, = tine.fork(vm, "--name", "other")
    tine.run("secret", "set", "KEY", input="value")
    client = hang(vm, "pkill -STOP -x tine-agent; echo agent stopped > /dev/console",
                  "agent stopped")
    secret = api.ChangePolicyRequest(vm="main", add=api.Policy(secrets=["KEY@example.com"]))
    calls = flood(tine, lambda: [
        api.vms.Stop.future(api.StopRequest(vm="main")),
        api.vms.ChangePolicy.future(secret),
        api.processes.List.future(api.ListProcessesRequest(vm="main"))])

    assert tine.json("snapshot", vm)["has_memory"]
    assert "it is running" in tine.refuses("rm", vm)
    tine.run("suspend", other)
    tine.run("resume", other)
    assert other.memo() == ["before"]

    assert not any(call.done() for call in calls)
    tine.run("rm", "--force", vm)
    assert set(outcomes(calls)) <= {CODES.NOT_FOUND, CODES.CANCELLED, CODES.UNAVAILABLE}
    assert b"the VM was removed" in client.communicate()[1]
    tine.run("secret", "rm", "KEY")


def test_a_wedged_kernel_can_be_saved_and_holds_up_nothing_when_resumed(tine, vm, api):
    vm.exec("echo kept > /root/note")
    healthy = tine.snapshot(vm)
    client = hang(vm, "halt --force --force --no-sync", "System halted")
    tine.run("suspend", vm)
    assert b"the VM was suspended" in client.communicate()[1]
    calls = flood(tine, lambda: [api.vms.Resume.future(api.ResumeRequest(vm="main"))])

    snapshot = tine.json("snapshot", vm)

    assert snapshot["has_memory"] and not any(call.done() for call in calls)
    assert tine.json("audit", snapshot["id"])
    for call in calls:
        call.cancel()
    tine.run("rollback", vm, healthy)
    assert vm.output("cat /root/note") == "kept"


def test_a_frozen_qemu_fails_snapshots_with_the_reason_and_loses_nothing(tine, vm, api):
    vm.start_memo()
    vm.memo("before")
    before = tine.inventory()
    pid = vm.inspect()["pid"]
    os.kill(pid, signal.SIGSTOP)

    # More than the monitor's socket has room for.
    calls = [api.vms.TakeSnapshot.future(api.TakeSnapshotRequest(vm="main")) for _ in range(300)]

    assert outcomes(calls) == {CODES.FAILED_PRECONDITION: len(calls)}
    assert all(f"kill -CONT {pid}" in call.details() for call in calls)
    assert f"kill -CONT {pid}" in tine.refuses("suspend", vm)
    assert tine.inventory() == before
    os.kill(pid, signal.SIGCONT)
    assert vm.memo("after") == ["before", "after"]
    fork, = tine.fork(vm)
    assert fork.memo() == ["before", "after"]

    os.kill(pid, signal.SIGSTOP)
    tine.run("engine", "stop")
    assert fork.memo() == vm.memo() == ["before", "after"]

    os.kill(pid, signal.SIGSTOP)
    patient = tine.spawn("stop", vm)
    assert fork.memo() == ["before", "after"]
    tine.run("rm", "--force", vm)
    assert not process_exists(pid)
    patient.communicate()
    assert patient.returncode == 1
