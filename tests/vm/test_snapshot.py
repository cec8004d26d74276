"""Snapshots, suspend and rollback lose nothing, and cost what changed."""
import shutil

import pytest

from harness import MIB, process_exists


@pytest.mark.suite("slow")
def test_ten_rounds_of_edit_suspend_and_resume_lose_nothing(tine, vm):
    vm.start_memo()
    words = [f"round{number}" for number in range(10)]
    for number, word in enumerate(words):
        vm.memo(word)
        vm.exec(f"echo {word} >> /root/diary; {'sync' if number % 2 else ''}")
        tine.run("suspend", vm)
        tine.run("resume", vm)

    assert vm.memo() == words
    assert vm.output("sync; echo 3 > /proc/sys/vm/drop_caches; cat /root/diary").split() == words


def test_a_suspended_vm_has_no_process_and_resumes_from_the_store_alone(tine, vm):
    vm.start_memo()
    vm.memo("kept")
    checksum = vm.output("head -c 8M /dev/urandom > /root/data; sync; sha256sum /root/data")
    pid = vm.inspect()["pid"]

    tine.run("suspend", vm)

    assert not process_exists(pid) and tine.qemu_pids() == []
    assert "pid" not in vm.inspect()
    disk_server, runtime = tine.disk_server_pid(), (tine.home / "run").resolve()
    tine.run("engine", "stop")
    assert not process_exists(disk_server) and not runtime.exists()
    for path in tine.home.iterdir():
        if path.name != "store":
            (shutil.rmtree if path.is_dir() else type(path).unlink)(path)

    tine.run("resume", vm)

    assert vm.memo() == ["kept"]
    assert vm.output("echo 3 > /proc/sys/vm/drop_caches; sha256sum /root/data") == checksum


def test_a_second_snapshot_of_an_idle_vm_adds_under_3_mib(tine, vm):
    def sizes():
        file_size = (tine.home / "store/data.mdb").stat().st_size
        return tine.json("engine status")["store_bytes"], file_size

    first = tine.json("snapshot", vm)
    before = sizes()
    second = tine.json("snapshot", vm)

    assert second["parent"] == first["id"]
    assert 0 < second["added_bytes"] < 3 * MIB
    assert all(after - earlier < 3 * MIB for after, earlier in zip(sizes(), before))


def test_memory_and_disk_share_their_pages(tine, vm):
    tine.snapshot(vm)
    vm.exec("head -c 32M /dev/urandom > /root/data; sync")

    assert 32 * MIB < tine.json("snapshot", vm)["added_bytes"] < 48 * MIB


def test_discarded_blocks_are_not_stored(tine, vm):
    vm.exec("head -c 32M /dev/urandom > /root/data; sync; rm /root/data; sync; fstrim /")
    tine.run("stop", "--force", vm)

    snapshot = tine.json("snapshot", vm)

    assert not snapshot["has_memory"]
    assert snapshot["added_bytes"] < 8 * MIB


@pytest.mark.suite("slow")
def test_a_large_change_of_memory_survives(tine, vm):
    checksum = vm.output("head -c 200M /dev/urandom > /dev/shm/data; md5sum /dev/shm/data")

    copy = tine.create(tine.snapshot(vm))

    assert copy.output("md5sum /dev/shm/data") == checksum


def test_a_memory_image_that_was_changed_is_not_used(tine, vm):
    vm.start_memo()
    vm.memo("sound")
    tine.run("suspend", vm)
    images = list(tine.home.glob("cache/*"))
    assert images
    for image in images:
        image.chmod(0o600)
        with image.open("r+b") as file:
            file.write(b"\xff" * 64 * MIB)

    tine.run("resume", vm)

    assert vm.memo() == ["sound"]


def test_rollback_keeps_the_name_and_undo_reverses_it(tine, vm):
    vm.start_memo()
    vm.memo("shared")
    [other] = tine.fork(vm)
    other.memo("theirs")
    other.exec("touch /root/theirs")
    vm.memo("mine")
    identity = vm.inspect()["id"]

    tine.run("rollback", vm, tine.snapshot(other))

    assert vm.memo() == ["shared", "theirs"]
    assert vm.output("ls /root; hostname; cat /etc/machine-id").split() == [
        "theirs", "main", identity]

    tine.run("undo", vm)

    assert vm.memo() == ["shared", "mine"]
    assert vm.output("ls /root") == ""
    assert "no rollback to undo" in tine.refuses("undo", vm)


def test_rollback_with_discard_keeps_nothing(tine, vm):
    clean = tine.snapshot(vm)
    vm.exec("touch /root/mess")
    before = tine.names("snapshots")

    tine.run("rollback", vm, clean, "--discard")

    assert vm.output("ls /root") == ""
    assert tine.names("snapshots") == before


def test_removing_snapshots_mends_the_lineage_and_harms_no_vm(tine, vm):
    vm.start_memo()
    first, second, third = (tine.json("snapshot", vm)["id"] for _ in range(3))
    vm.memo("safe")
    tine.run("suspend", vm)

    tine.run("rm", second, vm.inspect()["snapshot"])

    assert tine.json("inspect", third)["parent"] == first
    assert vm.inspect()["snapshot"] == third
    tine.run("resume", vm)
    assert vm.memo() == ["safe"]


def test_labels_are_inherited_and_select(tine):
    red = tine.create("--name", "red", "--label", "team=red", "--label", "stage=1")
    tine.create("--name", "blue", "--label", "team=blue")
    snapshot = tine.snapshot(red, "--name", "red-state")
    [child] = tine.fork(snapshot, "--name", "child", "--label", "stage=2")

    assert child.inspect()["labels"] == {"team": "red", "stage": "2"}
    assert tine.names("snapshots", "--label", "team=red") == ["red-state"]
    tine.run("suspend", "--label", "team=red")
    assert [vm["state"] for vm in tine.json("ls")] == ["suspended", "running", "suspended"]
    tine.run("resume", "--label", "stage=2")
    tine.run("rm", "--label", "stage=1")
    assert [(vm["name"], vm["state"]) for vm in tine.json("ls")] == [
        ("blue", "running"), ("child", "running")]


def test_a_reference_is_a_name_an_id_or_a_prefix(tine, vm):
    identity = vm.inspect()["id"]
    tine.snapshot(vm, "--name", "main")

    assert tine.json("inspect", identity[:10])["kind"] == "vm"
    assert tine.json("inspect", "snapshot/main")["kind"] == "snapshot"
    assert "vm/" in tine.refuses("inspect", "main")
    tree = tine.run("tree", "vm/main").stdout
    assert tree.index("base") < tree.index("● main") < tree.index("○ main")
