"""A disk whose writes the host has lost is never saved, and never started without a word."""
import struct

FAILED_OVERLAY = 72  # its offset in a disk's "live" file


def fail_write_back(tine):
    """Notes what the disk server does when a sync fails. tests/unit/cow-store/ makes syncs fail."""
    live, = tine.home.glob("disks/*/live")
    with open(live, "r+b", buffering=0) as file:
        file.seek(40)
        active_overlay = file.read(struct.calcsize("Q"))
        file.seek(FAILED_OVERLAY)
        file.write(active_overlay)


def test_a_disk_that_was_not_written_back_is_not_saved_until_the_loss_is_told(tine, vm):
    sound = tine.snapshot(vm)
    vm.exec("echo text > /root/note; sync")
    snapshots = tine.names("snapshots")
    fail_write_back(tine)

    for command in ("snapshot", vm), ("suspend", vm), ("fork", vm), ("rollback", vm, sound):
        assert "has lost unflushed writes" in tine.refuses(*command)
    tine.run("engine", "stop")
    assert "stop --force" in tine.refuses("snapshot", vm)
    assert tine.names("snapshots") == snapshots

    tine.run("stop", "--force", vm)

    assert vm.state() == "failed"
    assert "has only what was flushed" in vm.inspect()["failure"]
    assert "--cold" in tine.refuses("resume", vm)
    tine.run("rollback", vm, sound)
    assert not vm.succeeds("test -e /root/note")
