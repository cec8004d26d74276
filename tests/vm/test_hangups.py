"""A client that hangs up leaves nothing behind, and no operation half done."""
import contextlib
import glob
import os
import tarfile

import grpc
import pytest

from faults import Faults
from harness import MIB, Tine, process_status, wait_for

# GLib keeps this many idle threads for a while.
IDLE_THREADS = 2

# Where each operation is when its client goes. None has taken effect by then.
MOMENTS = [
    ("snapshot main --name new", "vm.paused"),
    ("snapshot main --name new", "snapshot.commit"),
    ("suspend main", "disk.ingest"),
    ("rollback main saved", "snapshot.commit"),
    ("fork main --name new", "vm.paused"),
    ("fork main --name new", "snapshot.committed"),
    ("fork saved --name new", "vm.set-up"),
    ("create saved --name new", "machine.launched"),
    ("resume asleep", "vm.load"),
]


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def tine(shared_home, faults):
    """Without a pool, whose processes would come and go."""
    shared_home.run("engine", "stop")
    tine = Tine(shared_home.home, TINE_POOL_SIZE="0", **faults.environment)
    yield tine
    tine.clear()
    tine.run("engine", "stop")


@pytest.fixture(scope="module")
def vm(tine):
    vm = tine.create("--name", "main")
    vm.start_memo()
    vm.memo("saved")
    tine.snapshot(vm, "--name", "saved")
    tine.run("suspend", *tine.fork("saved", "--name", "asleep"))
    vm.memo("later")
    return vm


def open_files(pid):
    for path in glob.glob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(path)


@pytest.fixture
def leaves_nothing(tine, vm, api):
    """Returns a function that waits until all is as it was before the test."""
    api.engine.GetStatus(api.GetStatusRequest())
    engine = tine.engine_pid()

    def threads():
        return int(process_status(engine)["Threads"])

    def traces():
        vms = [(vm["name"], vm["state"], vm.get("pid"), vm["policy"], vm["forwards"])
               for vm in tine.json("ls")]
        files = [len(list(tine.home.glob(pattern))) for pattern in ("audit/*", "run/tine-*/")]
        return tine.inventory(), tine.qemu_pids(waiting=True), vms, files

    def descriptors():
        """A snapshot that is given up has sealed an overlay, which stays until the next."""
        overlays = set(map(str, tine.home.glob("disks/*/overlay-*")))
        return [sum(target not in overlays for target in open_files(pid))
                for pid in (engine, tine.disk_server_pid())]

    before, most_descriptors, most_threads = traces(), descriptors(), threads() + IDLE_THREADS
    return lambda: wait_for(lambda: threads() <= most_threads and traces() == before and all(
        now <= most for now, most in zip(descriptors(), most_descriptors)))


def hang_up(tine, client):
    """Returns once the engine has noticed."""
    client.kill()
    client.communicate()
    tine.run("engine", "status")


def await_jobs(tine):
    """`policy` waits for the job that a VM is in."""
    for name in "main", "asleep":
        tine.run("policy", name)


def test_an_operation_whose_client_goes_before_its_commit_is_undone(tine, vm, faults,
                                                                    leaves_nothing):
    for command, point in MOMENTS:
        with faults.armed(point, "wait"):
            client = tine.spawn(*command.split())
            faults.await_fired(point)
            hang_up(tine, client)
        await_jobs(tine)
        leaves_nothing()

    assert vm.memo() == ["saved", "later"]
    tine.run("rm", tine.snapshot(vm, "--name", "new"))


def test_calls_that_wait_for_a_turn_leave_with_their_connection(tine, vm, api, faults,
                                                                leaves_nothing):
    requests = {
        "TakeSnapshot": api.TakeSnapshotRequest(vm="main", name="new"),
        "Fork": api.ForkRequest(source="main", prefix="new"),
        "Suspend": api.SuspendRequest(vm="main"),
        "Stop": api.StopRequest(vm="main"),
        "Rollback": api.RollbackRequest(vm="main", snapshot="saved", discard=True),
        "ChangePolicy": api.ChangePolicyRequest(vm="main", add=api.Policy(allow=["example.com"])),
    }
    address = f"unix:{tine.json('engine status')['socket']}"

    with faults.armed("vm.paused", "wait"):
        holder = tine.spawn("suspend", vm)
        faults.await_fired("vm.paused")
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            vms = api.VmsStub(channel)
            calls = [getattr(vms, method).future(request)
                     for method, request in requests.items() for _ in range(10)]
            calls += [api.ProcessesStub(channel).List.future(api.ListProcessesRequest(vm="main"))
                      for _ in range(10)]
            vms.List(api.ListRequest())
            assert not any(call.done() for call in calls)
        hang_up(tine, holder)

    await_jobs(tine)
    leaves_nothing()
    assert vm.memo() == ["saved", "later"]


def test_streams_leave_with_their_clients(tine, vm, leaves_nothing, tmp_path):
    sleeper = vm.detach("echo begun; exec sleep infinity")
    vm.exec("mkdir /run/in /run/out; head -c 16M /dev/zero > /run/out/large")
    (tmp_path / "large").write_bytes(bytes(range(256)) * (64 * MIB // 256))
    talkers = [
        vm.spawn("exec yes doomed", "-i"),
        vm.spawn("echo begun; exec -a doomed cat", "-i", "-t"),
        tine.spawn("proc", "logs", vm, sleeper, "-f"),
        tine.spawn("watch", vm, "/run/in"),
    ]
    for client in talkers:
        assert client.stdout.read(1)
    importer = tine.spawn("image", "import", "-", "--name", "new")
    importer.stdin.write(tarfile.TarInfo("start").tobuf() + b"\1" * (6 * MIB))
    others = [importer, tine.spawn("proc", "wait", vm, sleeper), tine.spawn("console", vm, "-f"),
              tine.spawn("screenshot", vm, "-o", tmp_path / "page.png", "--timeout", "1h"),
              tine.spawn("cp", tmp_path / "large", f"{vm}:/run/in/large"),
              tine.spawn("cp", f"{vm}:/run/out/large", tmp_path / "copy")]
    wait_for(lambda: vm.output("ls -A /run/in"))

    for client in talkers + others:
        hang_up(tine, client)

    leaves_nothing()
    # The upload may have finished first, but no part of it may stay.
    wait_for(lambda: not vm.succeeds(
        "pgrep -f 'doome[d]' || find /run/in -mindepth 1 -printf '%f %s\\n'"
        f" | grep -vx 'large {64 * MIB}'"))
    tine.run("proc", "kill", vm, sleeper)


def test_a_name_goes_to_the_next_client_when_the_first_hangs_up(tine, vm, api, faults):
    with faults.armed("vm.set-up", "wait"):
        first = tine.spawn("fork", "saved", "--name", "new")
        faults.await_fired("vm.set-up")
        second = api.vms.Create.future(api.CreateRequest(source="saved", name="new"))
        api.vms.List(api.ListRequest())
        hang_up(tine, first)

    tine.run("rm", "--force", second.result().id)


def test_a_rollback_that_has_committed_finishes_without_its_client(tine, vm, faults):
    with faults.armed("rollback.committed", "wait"):
        client = tine.spawn("rollback", vm, "saved")
        faults.await_fired("rollback.committed")
        hang_up(tine, client)

    assert vm.memo() == ["saved"]
    tine.run("undo", vm)
    assert vm.memo() == ["saved", "later"]
