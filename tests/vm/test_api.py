"""The API through grpcio, with stubs generated from the .proto files."""
import re
import subprocess
import sys

import grpc
import pytest

from harness import CHECKOUT, COMMAND_TIMEOUT_S, MIB, wait_for


def run(api, vm, script, stdin=b""):
    requests = [api.ExecRequest(start=api.Start(vm=vm, command=["sh", "-c", script], stdin=True)),
                api.ExecRequest(input=api.Input(stdin=stdin))]
    events = list(api.processes.Exec(iter(requests)))
    assert events[0].HasField("started") and events[-1].exit.status == 0
    return b"".join(event.output.data for event in events)


def code_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    assert caught.value.details()
    return caught.value.code()


def test_grpcio_drives_the_whole_lifecycle(api):
    *_, created = api.vms.CreateWithProgress(api.CreateRequest(name="py", labels={"by": "grpcio"}))
    assert (created.vm.state, created.vm.machine.cpus) == (api.VM_STATE_RUNNING, 1)
    run(api, "py", "cat > /root/note", b"first")

    snapshot = api.vms.TakeSnapshot(api.TakeSnapshotRequest(vm="py", name="one"))
    assert snapshot.has_memory and snapshot.pause_ms > 0 and snapshot.labels == {"by": "grpcio"}
    forks = api.vms.Fork(api.ForkRequest(source=snapshot.id, count=2, prefix="b"))
    assert [vm.name for vm in forks.vms] == ["b-1", "b-2"] and forks.snapshot.id == snapshot.id
    run(api, "b-1", "cat > /root/note", b"second")

    assert api.vms.Suspend(api.SuspendRequest(vm="b-1")).state == api.VM_STATE_SUSPENDED
    assert api.vms.Resume(api.ResumeRequest(vm="b-1")).pid > 0
    assert run(api, "b-1", "cat /root/note") == b"second"
    api.vms.Rollback(api.RollbackRequest(vm="b-1", snapshot="one"))
    assert run(api, "b-1", "cat /root/note") == b"first"
    api.vms.Undo(api.UndoRequest(vm="b-1"))
    assert run(api, "b-1", "cat /root/note") == b"second"
    assert api.vms.Stop(api.StopRequest(vm="b-2", force=True)).state == api.VM_STATE_STOPPED

    assert api.vms.Inspect(api.InspectRequest(reference="one")).snapshot.vm == "py"
    assert api.engine.GetStatus(api.GetStatusRequest()).running_vms == 2
    mine = api.ListRequest(kinds=[api.KIND_VM], labels={"by": "grpcio"})
    assert len(api.vms.List(mine).vms) == 3
    for vm in api.vms.List(mine).vms:
        api.vms.Remove(api.RemoveRequest(reference=vm.id, force=True))
    assert not api.vms.List(mine).vms


def test_failures_have_their_status_codes(tine, vm, api):
    before = tine.inventory()
    codes = grpc.StatusCode
    raw_create = api.channel.unary_unary("/tine.v1.Vms/Create")

    assert code_of(api.vms.Suspend, api.SuspendRequest(vm="nobody")) == codes.NOT_FOUND
    assert code_of(api.vms.Suspend, api.SuspendRequest()) == codes.INVALID_ARGUMENT
    assert code_of(api.vms.Create, api.CreateRequest(name="main")) == codes.ALREADY_EXISTS
    assert code_of(api.vms.Create, api.CreateRequest(memory_bytes=1)) == codes.INVALID_ARGUMENT
    assert code_of(api.vms.Create, api.CreateRequest(accelerator=9)) == codes.INVALID_ARGUMENT
    assert code_of(api.vms.Resume, api.ResumeRequest(vm="main")) == codes.FAILED_PRECONDITION
    assert code_of(raw_create, b"\xff\xff\xff") in (codes.INVALID_ARGUMENT, codes.INTERNAL)
    no_start = iter([api.ExecRequest(input=api.Input(stdin=b"x"))])
    assert code_of(list, api.processes.Exec(no_start)) == codes.INVALID_ARGUMENT

    assert tine.inventory() == before


def test_a_create_that_passes_its_deadline_leaves_nothing(tine, vm, api):
    before = tine.inventory()

    code = code_of(api.vms.Create, api.CreateRequest(name="late", cold=True), timeout=0.3)

    assert code == grpc.StatusCode.DEADLINE_EXCEEDED
    tine.run("rm", "--force", tine.create("--name", "late"))  # which waits for the first to end
    wait_for(lambda: tine.inventory() == before)


def test_a_message_larger_than_a_frame_of_the_link_arrives_whole(vm, api):
    data = bytes(range(256)) * (3 * MIB // 256)

    assert run(api, "main", "cat", data) == data


def test_the_example_in_the_manual_runs(tine, tmp_path):
    manual = (CHECKOUT / "docs/api.md").read_text()
    commands, example = re.search(r"```sh\n(.*?)```\s*```python\n(.*?)```", manual, re.S).groups()
    (tmp_path / "example.py").write_text(example)
    (tmp_path / "grpc-api").symlink_to(CHECKOUT / "grpc-api")
    socket = tine.json("engine start")["socket"]
    commands = commands.replace("python3", sys.executable)
    commands = commands.replace("/var/lib/tine/tine.sock", socket)

    output = subprocess.check_output(["sh", "-ec", commands], cwd=tmp_path,
                                     timeout=COMMAND_TIMEOUT_S)

    assert output.split() == [b"demo-1", b"demo-2"]
