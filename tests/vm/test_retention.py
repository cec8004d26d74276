"""Checkpoints, periodic snapshots, and which automatic snapshots stay."""
import grpc
import pytest

from harness import wait_for

NO_SCHEDULE = {"snapshot_every_ms": 0, "keep_last": 0, "keep_for_ms": 0, "idle_suspend_ms": 0,
               "delete_after_ms": 0}


def history(tine, vm, occasion):
    return [snapshot for snapshot in tine.json("ls", "snapshots")
            if (snapshot["vm"], snapshot["occasion"]) == (vm.name, occasion)]


def commands(tine, vm):
    return [snapshot["command"] for snapshot in history(tine, vm, "checkpoint")]


def test_undo_goes_back_one_checkpoint_within_the_limits(tine, vm):
    vm.start_memo()
    named = tine.snapshot(vm, "--name", "kept")
    for word in "abcd":
        tine.run("exec", vm, "--checkpoint", "--", "sh", "-c",
                 f"echo {word} > /run/memo.in; cat /run/memo.out; touch /root/{word}")
    assert vm.exec("exit 7", "--checkpoint", status=7).stdout == ""

    assert len(commands(tine, vm)) == 5
    assert "automatic, checkpoint before: bash -c 'exit 7'" in tine.run("tree", vm).stdout

    tine.run("set", vm, "--keep-last", 3, "--keep-for", "1h")
    assert len(commands(tine, vm)) == 5
    tine.run("set", vm, "--keep-for", "off")
    assert len(commands(tine, vm)) == 3
    tine.run("exec", vm, "--checkpoint", "touch", "/root/e")
    assert commands(tine, vm)[1:] == ["bash -c 'exit 7'", "touch /root/e"]

    for words in ("abcd", "abcd", "abc"):
        tine.run("undo", vm)
        assert vm.memo() == vm.output("ls /root").split() == list(words)
    assert "has been removed" in tine.refuses("undo", vm)
    assert vm.memo() == list("abc")
    assert named in tine.names("snapshots")

    tine.run("suspend", vm)
    tine.run("exec", vm, "--checkpoint", "true")
    tine.run("stop", "--force", vm)
    before = tine.names("snapshots")
    assert "stopped" in tine.refuses("exec", vm, "--checkpoint", "true", status=125)
    assert tine.names("snapshots") == before


def test_periodic_snapshots_follow_the_schedule_across_a_restart(tine):
    vm = tine.create("--snapshot-every", "1s", "--keep-last", 2)
    schedule = NO_SCHEDULE | {"snapshot_every_ms": 1000, "keep_last": 2}

    def periodic():
        return [snapshot["id"] for snapshot in history(tine, vm, "periodic")]

    first = wait_for(periodic)[0]
    wait_for(lambda: first not in periodic())
    tine.run("engine", "stop")
    assert vm.inspect()["schedule"] == schedule
    known = set(periodic())
    wait_for(lambda: set(periodic()) - known)

    [heir] = tine.fork(vm)
    assert heir.inspect()["schedule"] == NO_SCHEDULE
    assert tine.json("set", vm, "--snapshot-every", "off")["schedule"] == NO_SCHEDULE | {
        "keep_last": 2}
    older, newer = history(tine, vm, "periodic")
    assert newer["created_unix_ms"] - older["created_unix_ms"] >= 1000
    assert newer["automatic"] and newer["has_memory"]

    [other] = tine.fork(newer["id"], "--keep-for", "2h")
    assert other.inspect()["schedule"] == NO_SCHEDULE | {"keep_for_ms": 7_200_000}
    assert other.output("hostname") == other.name


def test_a_bad_schedule_is_refused_and_changes_nothing(tine, vm, api):
    before = tine.inventory()

    assert "at least 1s" in tine.refuses("create", "--snapshot-every", "10ms")
    assert "at least 1s" in tine.refuses("fork", vm, "--snapshot-every", "999ms")
    assert "at most" in tine.refuses("set", vm, "--keep-last", 1, "--keep-for", "40000d")
    with pytest.raises(grpc.RpcError, match="no field 'keep'") as refusal:
        api.vms.ChangeSchedule(api.ChangeScheduleRequest(vm="main", clear=["keep"]))

    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert vm.inspect()["schedule"] == NO_SCHEDULE
    assert tine.inventory() == before
