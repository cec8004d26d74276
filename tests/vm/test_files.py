"""Files go into a VM and come out the same."""
import os
import random
import stat

import grpc
import pytest

from harness import MIB, process_status, wait_for

NAMES = [b"plain", b"with space", b"new\nline", b"-dash", b"a:b", b"\xff\xfe", b"back\\slash",
         "ünï".encode(), b"x" * 255]
SPARSE_BYTES = 256 * MIB
PRIVILEGES = {
    "security.capability": bytes.fromhex("01000002 80000000 00000000 00000000 00000000"),  # setuid
    "system.posix_acl_access": bytes.fromhex(  # user:1000:r--
        "02000000 01000400ffffffff 02000400e8030000 04000400ffffffff 10000400ffffffff"
        "20000400ffffffff"),
    "trusted.overlay.opaque": b"y",
}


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


def guest_attribute(vm, path, name):
    """`base` has no getfattr, so this is getxattr(2)."""
    return bytes.fromhex(vm.output(
        """perl -e '$v = "x" x 99; $n = syscall(191, @ARGV[0, 1], $v, 99);"""
        f"""print unpack("H*", substr($v, 0, $n)) if $n > 0' {path} {name}"""))


def set_guest_attribute(vm, path, name, value):
    vm.exec("""perl -e '$v = pack("H*", pop); syscall(188, @ARGV[0, 1], $v, length $v, 0) == 0"""
            f""" or die $!' {path} {name} {value.hex()}""")


def make_sparse_tree(top):
    top.mkdir()
    with open(top / "sparse", "wb") as file:
        file.seek(SPARSE_BYTES // 2)
        file.write(b"middle")
        file.truncate(SPARSE_BYTES)
    os.setxattr(top, "user.folder", b"")
    os.setxattr(top / "sparse", b"user.\xff", b"\0binary")
    (top / "sparse").chmod(0o444)


def check_sparse_tree(top):
    with open(top / "sparse", "rb") as file:
        assert os.pread(file.fileno(), 8, SPARSE_BYTES // 2 - 1) == b"\0middle\0"
    status = (top / "sparse").stat()
    assert (status.st_size, status.st_blocks < 100) == (SPARSE_BYTES, True)
    assert os.getxattr(top, "user.folder") == b""
    assert os.getxattr(top / "sparse", b"user.\xff") == b"\0binary"


def test_holes_and_attributes_are_kept_but_give_the_host_no_privilege(tine, vm, tmp_path):
    make_sparse_tree(tmp_path / "tree")
    assert tine.run("cp", tmp_path / "tree", "main:/root").stderr == ""
    for name, value in PRIVILEGES.items():
        set_guest_attribute(vm, "/root/tree/sparse", name, value)
    tine.run("cp", f"{tine.snapshot(vm)}:/root/tree", "main:/root/again")
    result = tine.run("cp", "main:/root/again", tmp_path / "back")

    assert {name: guest_attribute(vm, "/root/again/sparse", name)
            for name in PRIVILEGES} == PRIVILEGES
    check_sparse_tree(tmp_path / "back")
    assert not PRIVILEGES.keys() & set(os.listxattr(tmp_path / "back/sparse"))
    assert "extended attributes not kept: 3; " in result.stderr


def test_an_attribute_that_does_not_fit_is_reported_and_stops_a_move(tine, vm, api, tmp_path):
    (tmp_path / "file").write_text("content")
    os.setxattr(tmp_path / "file", "user.origin", b"here")
    vm.exec("mount -t ramfs none /mnt")
    tine.run("cp", tmp_path / "file", "main:/root")

    result = tine.run("cp", tmp_path / "file", "main:/mnt")
    with pytest.raises(grpc.RpcError, match="cannot set user.origin on '/mnt/moved'"):
        api.files.Move(api.MoveRequest(vm="main", source=b"/root/file", destination=b"/mnt/moved"))

    assert "not kept: 1; cannot set user.origin on '/mnt/file'" in result.stderr
    assert vm.output("cat /root/file /mnt/file; ls -A /mnt") == "contentcontentfile"


def test_a_replaced_file_keeps_its_owner_unless_another_is_named(tine, vm, tmp_path):
    def owners(path):
        return vm.output(f"cd {path}; stat -c %n=%u:%g . sub sub/old new link").split()

    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/old").touch()
    (tmp_path / "tree/new").touch()
    (tmp_path / "tree/link").symlink_to("/etc/passwd")
    vm.exec("mkdir -p /srv/tree/sub; cd /srv/tree; touch sub/old; chown 5:6 . sub;"
            "chown 7:8 sub/old; install -o 9 -g 9 -m 6755 /dev/null /srv/planted")

    tine.run("cp", tmp_path / "tree", "main:/srv")
    assert owners("/srv/tree") == [".=5:6", "sub=5:6", "sub/old=7:8", "new=0:0", "link=0:0"]

    tine.run("cp", "--chown", "daemon:42", tmp_path / "tree", "main:/srv")
    assert owners("/srv/tree") == [".=5:6", "sub=1:42", "sub/old=1:42", "new=1:42", "link=1:42"]

    tine.run("cp", "main:/srv/planted", "main:/srv/roots")
    tine.run("cp", "--chown", "9", "main:/srv/planted", "main:/srv/same")
    assert vm.output("stat -c %u=%a /srv/{roots,same} /etc/passwd").split() == [
        "0=755", "9=6755", "0=644"]

    for owner, words in ("ghost", "no user 'ghost'"), ("root:x", "no group 'x'"), (":0", "no user"):
        assert words in tine.refuses("cp", "--chown", owner, tmp_path / "tree", "main:/srv/other")
    assert "--chown" in tine.refuses("cp", "--chown", "0", "main:/srv", tmp_path, status=2)


@pytest.mark.unsanitized
@pytest.mark.suite("slow")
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


@pytest.mark.suite("slow")
def test_100_restores_from_the_middle_of_a_transfer_all_answer(tine, vm, tmp_path):
    large = tmp_path / "large"
    large.write_bytes(random.Random(4).randbytes(8 * MIB) * 24)
    # Each copy would otherwise be busy writing out, or freeing, what had arrived.
    vm.exec("mkdir /root/in; mount -t ramfs in /root/in")
    vm.exec("yes | head -c 192M > /root/out; sync")  # a hole would be copied in an instant
    transfers = [tine.spawn("cp", large, "main:/root/in/large"),
                 tine.spawn("cp", "main:/root/out", tmp_path / "out")]
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob(".tine-*")))

    # Several, so that they fall at different places in a frame.
    snapshots = [tine.snapshot(vm) for _ in range(4)]
    assert transfers[0].poll() is None

    assert [transfer.wait() for transfer in transfers] == [0, 0]
    assert vm.output("stat -c %s /root/in/large") == str(192 * MIB)
    for snapshot in snapshots * 5:
        copies = tine.fork(snapshot, count=5)
        for copy in copies:
            tine.run("cp", f"{copy}:/etc/hostname", tmp_path)
            assert (tmp_path / "hostname").read_text() == f"{copy}\n"
        assert tine.run("exec", copy, "hostname").stdout == f"{copy}\n"
        tine.run("rm", "--force", *copies)
