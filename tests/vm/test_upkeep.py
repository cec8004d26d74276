"""rm, gc, compact, df and fsck, each in a home of its own."""
import concurrent.futures
import hashlib
import json
import mmap
import os
import signal

import pytest

from faults import Faults
from harness import MIB, Vm, kill, wait_for

DATA_BYTES = 8 * MIB


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path / "faults")


@pytest.fixture
def tine(own_home, faults):
    """Nothing goes but by `gc`."""
    (own_home.home / "tine.conf").write_text("gc-delay = never\n")
    own_home.environment |= faults.environment
    return own_home


def put_noise(vm, path, size=DATA_BYTES):
    """Writes a file that no store has and nothing compresses, and returns its content."""
    data = os.urandom(size)
    vm.exec(f"cat > {path} && sync", "-i", input=data, text=False)
    return data


def has_on_disk(vm, path, data):
    digest = vm.output(f"dd if={path} iflag=direct bs=1M status=none | md5sum")
    return digest.split()[0] == hashlib.md5(data).hexdigest()


def accounts(tine):
    return {entry["name"]: entry for entry in tine.json("df")["entries"]}


def corrupt(path, *needles):
    """Changes a byte in every copy of the first of `needles` that the file has."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        needle = next(needle for needle in needles if content.find(needle, 0) >= 0)
        while (offset := content.find(needle, 0)) >= 0:
            content[offset] ^= 1


def corrupt_noise(tine, data):
    corrupt(tine.home / "store/data.mdb",
            *(data[at:at + 64] for at in range(len(data) // 2, len(data), 4096)))


def fsck(tine, status):
    return json.loads(tine.run("fsck", "--json", status=status).stdout)


@pytest.mark.suite("slow")
def test_forks_outlive_all_that_they_were_made_from(tine):
    parent = tine.create()
    parent.start_memo()
    parent.memo("inherited")
    data = put_noise(parent, "/root/data")
    forks = tine.fork(tine.snapshot(parent), count=2)

    tine.run("rm", "image/base")
    tine.run("rm", "--force", *tine.names("snapshots"), parent)
    tine.run("gc", "--cache")
    tine.run("compact")

    assert tine.names("snapshots") == tine.names("images") == []
    forks[0].exec("dd if=/dev/vda of=/dev/null iflag=direct bs=4M")
    for fork in forks:
        assert has_on_disk(fork, "/root/data", data)
        fork.memo(fork.name)
        tine.snapshot(fork)
    tine.run("suspend", *forks)
    tine.run("rm", *tine.names("snapshots"))
    assert tine.json("gc", "--cache")["cache_bytes"] == 0
    tine.run("resume", *forks)
    for fork in forks:
        assert fork.memo() == ["inherited", fork.name]
        assert has_on_disk(fork, "/root/data", data)
    assert fsck(tine, 0)["clean"]

    tine.run("rm", "--force", *forks)
    assert tine.json("gc")["store_bytes"] < 4 * MIB  # the list of what is free


def test_df_foretells_what_gc_frees_and_compact_returns(tine, faults):
    vm = tine.create("--name", "main")
    clean = tine.snapshot(vm, "--name", "clean")
    put_noise(vm, "/root/data")
    assert accounts(tine)["main"]["overlay_bytes"] >= DATA_BYTES
    tine.snapshot(vm, "--name", "noisy")
    shared = accounts(tine)["noisy"]
    tine.run("rollback", vm, clean, "--discard")
    tine.run("gc", "--cache")

    before = tine.json("df")
    noisy = accounts(tine)["noisy"]
    assert noisy["logical_bytes"] > noisy["stored_bytes"] > noisy["exclusive_bytes"] >= DATA_BYTES
    assert shared["exclusive_bytes"] <= noisy["exclusive_bytes"] - DATA_BYTES
    assert before["logical_bytes"] == sum(entry["logical_bytes"] for entry in before["entries"])
    assert before["stored_bytes"] <= before["store_bytes"] <= before["store_allocated_bytes"]
    assert before["cache_bytes"] == sum(
        path.stat().st_blocks * 512 for path in tine.home.glob("cache/*.ram")) > 0

    tine.run("rm", "noisy")
    with faults.armed("gc.pages", "wait"), tine.spawn("gc") as interrupted:
        faults.await_fired("gc.pages")
        interrupted.send_signal(signal.SIGINT)
        interrupted.wait()
        assert vm.output("echo on") == "on"
        tine.snapshot(vm, "--name", "meanwhile")
    tine.run("rm", "meanwhile")
    assert tine.json("gc")["store_bytes"] <= before["store_bytes"] - DATA_BYTES + MIB

    allocated = (tine.home / "store/data.mdb").stat().st_blocks * 512
    assert tine.json("compact")["returned_bytes"] >= DATA_BYTES - MIB
    assert (tine.home / "store/data.mdb").stat().st_blocks * 512 <= allocated - DATA_BYTES + MIB
    assert vm.succeeds("dd if=/usr/bin/bash iflag=direct bs=1M | cmp - /usr/bin/bash")
    assert fsck(tine, 0)["checked_entries"] == len(accounts(tine))


def test_gc_keeps_the_automatic_snapshots_that_are_needed(tine, faults):
    def latest(vm):
        return tine.json("inspect", vm.inspect()["snapshot"])["name"]

    def collect():
        return tine.json("gc")["removed_snapshots"]

    vm = tine.create("--name", "main")
    [boot] = tine.names("snapshots")
    vm.start_memo()
    vm.memo("early")
    tine.run("suspend", vm)
    asleep = latest(vm)
    tine.run("resume", vm)
    assert collect() == []

    with faults.armed("start.commit", "wait"):
        forking = tine.spawn("fork", vm, "--name", "child", text=True)
        faults.await_fired("start.commit")
        branch = latest(vm)
        vm.memo("late")
        named = tine.snapshot(vm)
        assert collect() == []
    assert forking.communicate() == ("child\n", "")
    assert collect() == [asleep]

    child = Vm(tine, "child")
    kill(child.inspect()["pid"])
    wait_for(lambda: child.state() == "failed")
    assert collect() == []
    tine.run("rollback", child, branch, "--discard")
    assert child.memo() == ["early"]

    vm.memo("undone")
    tine.run("rollback", vm, branch)
    tine.snapshot(vm, "--name", "newer")
    assert collect() == []
    tine.run("undo", vm)
    assert vm.memo() == ["early", "late", "undone"]

    tine.run("rm", "--force", vm, child)
    assert branch in collect()
    assert tine.names("snapshots") == [boot, named, "newer"]


@pytest.mark.suite("slow")
def test_the_engine_cleans_up_by_itself_beside_snapshots_and_forks(tine, faults):
    (tine.home / "tine.conf").write_text("gc-delay = 200ms\ncache-budget = 1M\n")
    vm = tine.create("--name", "main")
    [boot] = tine.names("snapshots")
    empty_bytes = tine.json("engine status")["store_bytes"]

    def branch(vm):
        for _ in range(3):
            data = put_noise(vm, "/root/data", 2 * MIB)
            [child] = tine.fork(vm, "--keep-for", "1s")
            tine.run("rm", "--force", vm)
            vm = child
            assert has_on_disk(vm, "/root/data", data)
        return vm

    with concurrent.futures.ThreadPoolExecutor() as pool:
        branching = pool.submit(branch, vm)
        while not concurrent.futures.wait([branching], timeout=1).done:
            tine.run("gc")
        vm = branching.result()

    with faults.armed("snapshot.commit", "full"):
        tine.run("set", vm, "--snapshot-every", "1s")
        faults.await_fired("snapshot.commit")
        wait_for(lambda: any(snapshot["occasion"] for snapshot in tine.json("ls", "snapshots")))
    assert "cannot take a periodic snapshot" in (tine.home / "engine.log").read_text()
    tine.run("set", vm, "--snapshot-every", "off")
    for word in ("old", "new"):
        tine.run("exec", vm, "--checkpoint", "echo", word)
    wait_for(lambda: [each["command"] for each in tine.json("ls", "snapshots")] == ["", "echo new"])
    assert fsck(tine, 0)["clean"]

    tine.run("rm", "--force", vm)
    wait_for(lambda: tine.json("engine status")["store_bytes"] < empty_bytes + MIB)
    wait_for(lambda: not list(tine.home.glob("cache/*.ram")))
    assert tine.names("snapshots") == [boot]


def test_fsck_names_what_is_damaged_and_the_rest_still_starts(tine):
    vm = tine.create("--name", "main")
    vm.start_memo()
    vm.memo("sound")
    tine.snapshot(vm, "--name", "before")
    data = put_noise(vm, "/root/data", MIB)
    tine.snapshot(vm, "--name", "after")
    [stopped] = tine.fork("after", "--name", "stopped")
    tine.run("stop", "--force", stopped)
    tine.run("rollback", vm, "before", "--discard")
    tine.run("gc", "--cache")

    corrupt_noise(tine, data)

    health = fsck(tine, 1)
    assert [(hurt["kind"], hurt["name"]) for hurt in health["damaged"]] == [
        ("snapshot", "after"), ("vm", "stopped")]
    assert health["damaged_frames"] > 0 and not health["clean"]
    tine.run("engine", "stop")
    before = tine.inventory()
    for command in ("create after", "create after --cold", "fork after", "rollback main after",
                    "resume stopped", "snapshot stopped"):
        assert "damaged" in tine.refuses(*command.split())
    assert tine.inventory() == before
    tine.run("rollback", stopped, "before", "--discard")
    assert vm.memo() == stopped.memo() == ["sound"]

    tine.run("rm", "after")
    tine.run("gc")
    assert fsck(tine, 0)["damaged"] == []


@pytest.mark.suite("slow")
def test_fsck_checks_memory_images_and_records(tine):
    vm = tine.create("--name", "main")
    data = put_noise(vm, "/run/data", MIB)
    record = tine.json("snapshot", vm, "--name", "its-record-is-doomed")["id"]
    tine.snapshot(vm, "--name", "sound")
    [image] = tine.home.glob("cache/*.ram")
    status = image.stat()
    image.chmod(0o600)
    with open(image, "r+b") as file:
        file.seek(0xA0000)  # behind the legacy video window, where no guest looks
        file.write(b"changed")
    image.chmod(status.st_mode)
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))

    health = fsck(tine, 1)
    assert health["damaged_memory_images"] == 1
    assert [hurt["name"] for hurt in health["damaged"]] == ["main"]
    tine.run("rm", "--force", vm)
    assert tine.create("sound").succeeds("true")

    tine.run("engine", "stop")
    corrupt_noise(tine, data)
    corrupt(tine.home / "store/data.mdb", b"its-record-is-doomed")
    health = fsck(tine, 1)
    assert health["restored_bytes"] > 0 and health["damaged"] == []
    assert health["damaged_records"] == [record]
    assert "damaged" in tine.refuses("gc")
    tine.run("rm", record)
    tine.run("gc")
    assert fsck(tine, 0)["clean"]
