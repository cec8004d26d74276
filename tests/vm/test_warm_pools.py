"""A VM from a warm pool was started ahead of time, and is otherwise like any other."""
import functools
import http.server
import threading
import time

import pytest

from faults import Faults
from harness import Tine, disposable_home, kill, process_exists, wait_for
from test_limits import Host

IDENTITY = "hostname; cat /etc/machine-id /proc/sys/kernel/random/uuid"
SETTINGS = "max-running-vms = 4\nmemory-reserve = 1G\npool-size = 0\ngc-delay = 1s\n"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("host") / "meminfo")


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def home(seed, host, faults):
    with disposable_home(seed, **faults.environment) as own:
        (own.home / "tine.conf").write_text(SETTINGS)
        tine = Tine(own.home, wrapper=host.wrapper, **own.environment)
        vm = tine.create("--name", "origin")
        vm.start_memo()
        vm.memo("kept")
        tine.kept = {tine.snapshot(vm, "--name", "saved")}
        tine.clear()
        yield tine


@pytest.fixture
def tine(home, host):
    yield home
    host.offer(mib=8192)
    for pool in home.json("pool ls"):
        home.run("pool", "rm", pool["source"])
    home.clear()
    wait_for(lambda: home.qemu_pids() == home.vm_files() == [])


def await_ready(tine, count):
    """Returns the processes of the members."""
    wait_for(lambda: sum(pool["ready"] for pool in tine.json("pool ls")) == count)
    return set(tine.qemu_pids()) - {vm.get("pid") for vm in tine.json("ls")}


def fill(tine, source, size):
    tine.run("pool", "set", source, "--size", size)
    return await_ready(tine, size)


def test_members_are_hidden_until_taken_and_then_have_their_own_name_clock_and_randomness(tine):
    members = fill(tine, "saved", 2)
    assert tine.names() == [] and tine.json("engine status")["running_vms"] == 0

    vms = tine.fork("saved", "--prefix", "taken", "--label", "a=b", count=3)

    assert members < {vm.inspect()["pid"] for vm in vms}
    identities = [vm.output(IDENTITY).split() for vm in vms]
    assert [each[:2] for each in identities] == [[vm.name, vm.inspect()["id"]] for vm in vms]
    assert len({each[2] for each in identities}) == 3
    for vm in vms:
        assert vm.memo() == ["kept"] and vm.inspect()["labels"] == {"a": "b"}
        assert int(vm.output("date +%s")) <= time.time() + 1
    record = tine.run("audit", vms[0]).stdout
    assert record.count("forked") == 1 and "scratch" not in record


def test_a_taken_vm_has_its_policy_and_outlasts_its_engine(tine, tmp_path):
    (tmp_path / "page").write_text("reached")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"host.tine.internal:{server.server_port}"
        [member] = fill(tine, "saved", 1)
        vm = tine.create("saved", "--allow", address)
        assert vm.inspect()["pid"] == member
        assert vm.output(f"curl -s http://{address}/page; echo on disk > /root/note") == "reached"
        [left] = await_ready(tine, 1)

        kill(tine.engine_pid())

        assert await_ready(tine, 1) != {left} and not process_exists(left)
        [child] = tine.fork(vm)
        assert child.output(f"curl -s http://{address}/page; cat /root/note") == "reachedon disk"
        server.shutdown()
    assert tine.json("fsck")["clean"]


def test_an_images_pool_has_started_its_services_and_is_passed_over_for_secrets(tine):
    [member] = fill(tine, "base", 1)
    tine.run("secret", "set", "TOKEN", input="a value")

    with_secret = tine.create("--secret", "TOKEN@example.test", "--allow", "example.test")
    vm = tine.create("--name", "warm")

    assert with_secret.inspect()["pid"] != member == vm.inspect()["pid"]
    assert with_secret.output("echo $TOKEN") != ""
    assert vm.output("systemctl is-system-running; hostname").split() == ["running", "warm"]
    assert tine.json("pool ls")[0]["source"] == "image/base"


def test_an_exact_fork_and_a_dead_member_are_passed_over(tine):
    [member] = fill(tine, "saved", 1)
    assert tine.fork("saved", "--exact")[0].inspect()["pid"] != member

    kill(member)

    assert tine.create("saved").memo() == ["kept"]


def test_members_give_way_at_a_limit_and_when_memory_is_short(tine, host):
    vm = tine.create("saved")
    members = fill(tine, "saved", 3)

    tine.fork(vm, count=2)

    assert len(list(filter(process_exists, members))) == 1
    wait_for(lambda: "max-running-vms" in tine.json("pool ls")[0]["failure"])

    host.offer(mib=1024)
    assert "memory" in tine.refuses("fork", vm)
    assert not any(map(process_exists, members))


def test_a_pool_keeps_its_snapshot_and_goes_with_it(tine):
    vm = tine.create("saved")
    automatic = tine.fork(vm)[0].inspect()["snapshot"]
    [member] = fill(tine, automatic, 1)
    tine.run("rm", "--force", *tine.names())

    tine.run("gc")
    assert tine.create(automatic).inspect()["pid"] == member
    await_ready(tine, 1)
    tine.run("rm", automatic)

    assert tine.json("pool ls") == []
    wait_for(lambda: len(tine.qemu_pids()) == 1)


def test_what_cannot_have_a_pool_is_refused(tine):
    vm = tine.create("saved", "--name", "main")
    assert "only the VM" in tine.refuses("pool", "set", vm)
    assert "from 1 to 4" in tine.refuses("pool", "set", "saved", "--size", 5)
    assert "has no pool" in tine.refuses("pool", "rm", "saved")
    tine.run("stop", "--force", vm)
    assert "has only a disk" in tine.refuses("pool", "set", tine.snapshot(vm))


def test_a_failure_changes_nothing_and_is_shown(tine, faults):
    with faults.armed("pool.commit", "fail"):
        tine.refuses("pool", "set", "saved")
    assert tine.json("pool ls") == []

    with faults.armed("pool.park", "fail always"):
        tine.run("pool", "set", "saved")
        wait_for(lambda: "pool.park" in tine.run("pool", "ls").stdout)

    assert len(fill(tine, "saved", 1)) == 1


def test_a_member_that_is_starting_is_no_reason_for_a_refusal(tine, faults):
    tine.fork("saved", count=3)
    with faults.armed("pool.park", "wait"):
        tine.run("pool", "set", "saved")
        faults.await_fired("pool.park")

        assert tine.create("saved").memo() == ["kept"]

    wait_for(lambda: len(tine.qemu_pids()) == 4)


def test_members_go_with_a_memory_image_that_has_changed(tine):
    [member] = fill(tine, "saved", 1)
    for image in tine.home.glob("cache/*.ram"):
        image.chmod(0o600)
        with image.open("r+b") as file:
            file.seek(600 << 20)
            file.write(b"damage")

    tine.run("fsck", status=None)

    assert not process_exists(member)


def test_python_manages_pools(tine, sdk):
    with sdk.Client(home=tine.home) as client:
        tine.run("engine", "start")
        assert client.pools.set("saved", 2).size == 2
        assert [pool.source for pool in client.pools.list()] == ["snapshot/saved"]
        client.pools.remove("saved")
        assert client.pools.list() == []
