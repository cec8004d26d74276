"""Files go into a VM and come out the same."""
import os
import random
import stat

import grpc
import pytest

from harness import MIB, process_status, wait_for

NAMES = [b"plain", b"with space", b"new\nline", b"-dash", b"a:b", b"\xff\xfe", b"back\\slash",
         "ünï".encode(), b"x" * 255]


def make_tree(top):
    (top / "deep/er/empty").mkdir(parents=True)
    for number, name in enumerate(NAMES):
        path = top / "deep" / os.fsdecode(name)
        path.write_bytes(random.Random(number).randbytes(number * 70001))
        path.chmod([0o644, 0o755, 0o400][number % 3])
    (top / "relative").symlink_to("deep/plain")
    (top / "dangling").symlink_to("/no/such/place")
    (top / "twin").hardlink_to(top / "deep/-dash")
    (top / "deep/er").chmod(0o710)
    for number, path in enumerate([*top.rglob("*"), top]):
        os.utime(path, ns=(0, 1_500_000_000_123_456_789 + number), follow_symlinks=False)


def describe(top):
    def one(path):
        status = path.lstat()
        content = (os.readlink(path) if path.is_symlink()
                   else None if path.is_dir() else (path.read_bytes(), status.st_nlink))
        return status.st_mode, status.st_mtime_ns, content

    return {path.relative_to(top): one(path) for path in [top, *top.rglob("*")]}


def test_a_folder_keeps_modes_times_links_and_names_both_ways(tine, vm, tmp_path):
    make_tree(tmp_path / "tree")

    tine.run("cp", tmp_path / "tree", "main:/root")
    [child] = tine.fork(vm)
    tine.run("cp", f"{child}:/root/tree", "main:/root/again")
    tine.run("cp", "main:/root/again", tmp_path / "back")

    assert vm.output("stat -c '%a %h %Y' /root/tree/twin") == "644 2 1500000000"
    assert describe(tmp_path / "back") == describe(tmp_path / "tree")


@pytest.mark.unsanitized
def test_a_large_file_is_copied_in_constant_memory(tine, vm, tmp_path):
    def peak_kib(*arguments):
        client = tine.spawn("cp", *arguments)
        _, status, usage = os.wait4(client.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    block = random.Random(3).randbytes(MIB)
    with open(tmp_path / "large", "wb") as file:
        file.writelines([block] * 200)
    (tmp_path / "small").write_bytes(block)
    tine.run("engine", "stop")
    # A child's peak starts from that of the process that forked it.
    floor_kib = peak_kib(tmp_path / "small", "main:/root/small")
    engine_kib = int(process_status(tine.engine_pid())["VmHWM"].split()[0])

    peaks = [peak_kib(tmp_path / "large", "main:/root/large"),
             peak_kib("main:/root/large", tmp_path / "back")]

    assert max(peaks) < floor_kib + 32 * 1024
    assert int(process_status(tine.engine_pid())["VmHWM"].split()[0]) < engine_kib + 32 * 1024
    with open(tmp_path / "back", "rb") as file:
        assert [part == block for part in iter(lambda: file.read(MIB), b"")] == [True] * 200


def test_a_guests_links_cannot_lead_a_copy_out_of_its_destination(tine, vm, tmp_path):
    outside, destination = tmp_path / "outside", tmp_path / "destination"
    outside.mkdir()
    vm.exec(f"mkdir /root/out; ln -s {outside} /root/out/door; ln -s {outside}/file /root/out/file;"
            "install -m 4755 /bin/true /root/out/setuid")
    tine.run("cp", "main:/root/out", destination)
    vm.exec("cd /root/out; rm door file; echo planted > file; mkdir door; echo planted > door/file")

    result = tine.run("cp", "main:/root/out/.", destination, status=1)

    assert "door" in result.stderr
    assert list(outside.iterdir()) == []
    assert not (destination / "setuid").stat().st_mode & stat.S_ISUID


def test_the_api_has_stat_list_mkdir_move_and_remove(vm, api):
    files = api.files
    files.MakeDirectory(api.MakeDirectoryRequest(vm="main", path=b"/root/a/b", parents=True))
    vm.exec("printf 12345 > /root/a/b/file; chmod 640 /root/a/b/file")

    files.Move(api.MoveRequest(vm="main", source=b"/root/a", destination=b"/run/moved"))

    info = files.Stat(api.StatRequest(vm="main", path=b"/run/moved/b/file"))
    assert (info.type, info.mode, info.size_bytes) == (api.FILE_TYPE_FILE, 0o640, 5)
    batches = files.List(api.ListFilesRequest(vm="main", path=b"/run/moved"))
    assert [entry.path for batch in batches for entry in batch.entries] == [b"b"]
    with pytest.raises(grpc.RpcError, match="not empty"):
        files.Remove(api.RemoveFileRequest(vm="main", path=b"/run/moved"))
    files.Remove(api.RemoveFileRequest(vm="main", path=b"/run/moved", recursive=True))
    for path in (b"/root/a", b"/run/moved"):
        with pytest.raises(grpc.RpcError) as caught:
            files.Stat(api.StatRequest(vm="main", path=path))
        assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_watch_reports_changes(tine, vm):
    vm.exec("mkdir -p /root/watched/below")
    watcher = tine.spawn("watch", vm, "/root/watched", "-r", text=True)
    assert watcher.stdout.readline().startswith("watching")

    vm.exec("cd /root/watched/below; echo text > new; rm new")

    changes = []
    while "removed" not in changes:
        change, path = watcher.stdout.readline().split()
        assert path == "/root/watched/below/new"
        changes.append(change)
    assert list(dict.fromkeys(changes)) == ["created", "modified", "removed"]
    watcher.terminate()
    watcher.communicate()


def test_100_restores_from_the_middle_of_a_transfer_all_answer(tine, vm, tmp_path):
    large = tmp_path / "large"
    large.write_bytes(random.Random(4).randbytes(8 * MIB) * 24)
    # Each copy would otherwise be busy writing out, or freeing, what had arrived.
    vm.exec("mkdir /root/in; truncate -s 192M /root/out; mount -t ramfs in /root/in")
    transfers = [tine.spawn("cp", large, "main:/root/in/large"),
                 tine.spawn("cp", "main:/root/out", tmp_path / "out")]
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob(".tine-*")))

    # Several, so that they fall at different places in a frame.
    shots = [tine.snapshot(vm) for _ in range(4)]
    assert transfers[0].poll() is None

    assert [transfer.wait() for transfer in transfers] == [0, 0]
    assert vm.output("stat -c %s /root/in/large") == str(192 * MIB)
    for shot in shots * 5:
        copies = tine.fork(shot, count=5)
        for copy in copies:
            tine.run("cp", f"{copy}:/etc/hostname", tmp_path)
            assert (tmp_path / "hostname").read_text() == f"{copy}\n"
        assert tine.run("exec", copy, "hostname").stdout == f"{copy}\n"
        tine.run("rm", "--force", *copies)
