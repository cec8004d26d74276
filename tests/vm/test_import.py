"""`image import`, from the command line to a running VM. tests/unit/import has the many ways in
which a source can be odd, damaged or hostile."""
import contextlib
import lzma
import os
import pathlib
import pwd
import random
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import tempfile

import grpc
import pytest

from harness import BUILD, CHECKOUT, MIB, Tine, wait_for

sys.path.append(str(CHECKOUT / "tests/unit/import"))
from assembler import run  # noqa: E402
from registry import push, serve_registry  # noqa: E402
from sources import (blob_name, entry, file, folder, hard_link, layout_of, pack,  # noqa: E402
                     symlink, tar)

BUSYBOX = pathlib.Path("/bin/busybox")
APPLETS = ["cat", "grep", "ls", "modprobe", "ping", "sh", "sleep", "stat"]
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
CONFIG = {
    "Env": ["PATH=/bin", "COLOUR=deep blue"], "User": "app", "WorkingDir": "/home/app",
    "Entrypoint": ["sh", "-c"], "Cmd": ['echo "$COLOUR" > started; exec sleep 9999'],
    "ExposedPorts": {"80/tcp": {}}, "Labels": {"team": "storage"},
}


def program(path, **fields):
    return file(path, BUSYBOX.read_bytes(), **{"mode": 0o755} | fields)


@pytest.fixture(scope="session")
def layout():
    lower = tar(
        program("bin/busybox"), *(symlink(f"bin/{name}", "busybox") for name in APPLETS),
        symlink("sbin/init", "/bin/busybox"), file("etc/passwd", b"app:x:1234:99::/home/app:\n"),
        folder("home/app", uid=1234, gid=99), file("gone"), file("opaque/old"),
        *(file(f"many/{number}") for number in range(1000)))
    upper = tar(
        file(".wh.gone"), file("opaque/.wh..wh..opq"), file("opaque/new"),
        file("owned", b"text", uid=100000, gid=7, mode=0o4750), hard_link("again", "owned"),
        entry("zero", tarfile.CHRTYPE, devmajor=1, devminor=5),
        program("capable/busybox", attributes={"security.capability": NET_RAW}))
    return layout_of(lower, upper, config=CONFIG)


@pytest.fixture
def tine(tine):
    yield tine
    tine.clear()
    for name in set(tine.names("images")) & {"app", "bare", "disk"}:
        tine.run("rm", f"image/{name}")


def import_image(tine, source, name, *options):
    return tine.json("image import", source, "--name", name, *options)


def shell(vm, script, *options):
    return vm.tine.run("exec", vm, *options, "--", "sh", "-c", script).stdout.splitlines()


def test_a_container_image_runs_as_its_maker_meant(tine, layout, tmp_path):
    image = import_image(tine, layout.save(tmp_path / "layout"), "app", "--label", "by=test")
    vm = tine.create("app")

    assert (image["labels"], image["disk_bytes"]) == ({"by": "test"}, 8 << 30)
    assert image["config"]["labels"] == {"team": "storage"}
    assert image["config"]["exposed_ports"] == ["80/tcp"]
    assert shell(vm, 'echo "$COLOUR $PWD $USER"') == ["deep blue /home/app app"]
    wait_for(lambda: shell(vm, "cat started || :") == ["deep blue"])
    assert shell(vm, "ls /opaque /gone || :") == ["/opaque:", "new"]
    assert shell(vm, "stat -c '%u %g %a %h' /again; stat -c '%F %t %T' /zero; ls /many/777") == [
        "100000 7 4750 2", "character special file 1 5", "/many/777"]
    assert shell(vm, "/capable/busybox grep CapEff /proc/self/status") == [
        "CapEff:\t0000000000002000"]
    assert shell(vm, "modprobe dummy && grep -o ^dummy /proc/modules", "-u", "0") == ["dummy"]
    assert shell(vm, "cat /etc/resolv.conf; grep -c -e 127.0.0.1 -e $HOSTNAME /etc/hosts") == [
        "nameserver 10.0.2.3", "2"]

    # The name moves, and the old image's VM and snapshot do not notice.
    shell(vm, "echo kept > note")
    snapshot = tine.snapshot(vm)
    (tmp_path / "other.tar").write_bytes(tar(file("other")))
    assert import_image(tine, tmp_path / "other.tar", "app")["id"] != image["id"]
    assert tine.names("images").count("app") == 1
    assert [entry["name"] for entry in tine.json("ls", "snapshots")
            if entry["image_id"] == image["id"]] == [snapshot]
    [fork] = tine.fork(snapshot)
    assert shell(fork, "cat note") == shell(vm, "cat note") == ["kept"]


def test_every_form_of_a_container_image_is_the_same_image(tine, layout, sdk, tmp_path):
    """An import that changes nothing keeps the image, so equal ids mean equal disks and configs."""
    source = f"oci:{layout.save(tmp_path / 'layout')}:latest"
    run("skopeo", "copy", source, f"docker-archive:{tmp_path}/saved.tar:app:1")
    first = import_image(tine, source, "app")["id"]

    assert import_image(tine, f"docker-archive:{tmp_path}/saved.tar:app:1", "app")["id"] == first
    piped = tine.run("image", "import", "-", "--name", "app", text=False,
                     input=pack(layout.archive()))
    assert piped.stdout == b"app\n"
    with sdk.Client(home=tine.home) as client:
        assert client.import_image(tmp_path / "layout", name="app").id == first
    with serve_registry(tmp_path) as address:
        push(source, f"{address}/team/app:1")
        assert import_image(tine, f"{address}/team/app:1", "app")["id"] == first
        assert "manifest unknown" in failure(tine, f"docker://{address}/team/app:2")


@pytest.mark.suite("slow")
def test_an_ordinary_user_gets_the_same_image(tine, layout):
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    with tempfile.TemporaryDirectory(prefix="tine-import-", dir="/var/tmp") as name:
        path = pathlib.Path(name)
        first = import_image(tine, layout.save(path / "layout"), "app")["id"]
        tine.run("engine", "stop")
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", path / "staged")
        shutil.copytree(tine.home / "store", path / "home/store")
        run("chown", "-R", f"{user.pw_uid}:{user.pw_gid}", path)
        [installed] = path.glob("staged/**/bin/tine")
        theirs = Tine(path / "home", installed, become if os.geteuid() == 0 else (), HOME=name)
        try:
            assert import_image(theirs, path / "layout", "app")["id"] == first
        finally:
            theirs.run("engine", "stop")


@pytest.mark.suite("slow")
def test_an_image_with_no_init_and_no_shell_runs_commands(tine, tmp_path):
    (tmp_path / "root.tgz").write_bytes(pack(tar(program("busybox"))))
    import_image(tine, tmp_path / "root.tgz", "bare", "--disk", "256M")
    vm = tine.create("bare", "--cpus", 2, "--disk", "1G")

    assert tine.run("exec", vm, "--", "/busybox", "nproc").stdout == "2\n"
    assert tine.run("exec", vm, "--", "/busybox", "hostname").stdout == f"{vm}\n"
    blocks = tine.run("exec", vm, "--", "/busybox", "stat", "-fc", "%S %b", "/").stdout.split()
    assert blocks[0] == "4096" and int(blocks[1]) * 4096 > 900 * MIB
    tine.run("stop", vm)


def make_ext4(path, label, files, *requests):
    """With 1 KiB blocks. debugfs does the `requests`, for which we may lack the privilege."""
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
        (path / name).chmod(0o755)
    disk = path.with_suffix(".raw")
    run("/sbin/mke2fs", "-text4", "-b1024", "-L", label, "-d", path, disk, "16M")
    for request in requests:
        run("/sbin/debugfs", "-wR", request, disk)
    return disk


def test_a_partitioned_qcow2_becomes_one_file_system(tine, tmp_path):
    fstab = b"LABEL=root / ext4 defaults\nLABEL=data /srv ext4 defaults\n/dev/sdb /far ext4 ro\n"
    (tmp_path / "capability").write_bytes(NET_RAW)
    parts = [make_ext4(tmp_path / "root", "root",
                       {"bin/busybox": BUSYBOX.read_bytes(), "etc/fstab": fstab}, "mkdir srv",
                       "symlink bin/sh busybox", "mknod zero c 1 5",
                       f"ea_set -f {tmp_path}/capability bin/busybox security.capability"),
             make_ext4(tmp_path / "data", "data", {"note": b"kept\n"}, "sif note uid 1234",
                       "ln note again", "sif note links_count 2")]
    table = b"".join(struct.pack("<4xB3xII", 0x83, 63 + number * 32768, 32768) for number in (0, 1))
    start = (bytes(446) + table.ljust(64, b"\0") + b"\x55\xaa").ljust(63 * 512, b"\0")
    (tmp_path / "raw").write_bytes(start + b"".join(part.read_bytes() for part in parts))
    run("qemu-img", "convert", "-cf", "raw", "-O", "qcow2", tmp_path / "raw", tmp_path / "disk")

    import_image(tine, tmp_path / "disk", "disk")
    vm = tine.create("disk", "--cold")

    assert shell(vm, "cat /srv/again; stat -c '%u %h' /srv/note; stat -c %F /zero;"
                     " stat -fc %S /srv; grep -c ^# /etc/fstab") == [
        "kept", "1234 2", "character special file", "4096", "3"]
    assert shell(vm, "busybox grep CapEff /proc/self/status", "-u", "5") == [
        "CapEff:\t0000000000002000"]


@pytest.mark.suite("slow")
def test_a_raw_disk_gives_the_image_that_its_files_give(tine, tmp_path):
    rules = [(1, 7, -1), (2, 4, 1234), (4, 0, -1), (16, 5, -1), (32, 5, -1)]
    acl = b"\2\0\0\0" + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    (tmp_path / "acl").write_bytes(acl)
    disk = make_ext4(tmp_path / "root", "root", {"note": b"kept"},
                     *(f"sif {name} {field}" for name in ("/", "note")
                       for field in ("mtime @1700000000", "mtime_extra 0", "uid 0", "gid 0")),
                     "sif / mode 040755", f"ea_set -f {tmp_path}/acl note system.posix_acl_access")
    os.truncate(disk, 20 << 30)
    (tmp_path / "root.tar").write_bytes(tar(folder("."), file(
        "note", b"kept", mode=0o755, attributes={"system.posix_acl_access": acl})))

    assert import_image(tine, disk, "disk") == import_image(tine, tmp_path / "root.tar", "disk")


def failure(tine, *arguments):
    """The last line, since progress comes before it."""
    result = tine.run("image", "import", *arguments, status=1)
    assert result.stdout == ""
    return result.stderr.splitlines()[-1]


def test_a_refused_import_says_why_and_changes_nothing(tine, layout, tmp_path):
    good = layout.save(tmp_path / "good")
    linked = layout.save(tmp_path / "linked")
    blob = blob_name(layout.layers[0])
    (linked / blob).unlink()
    (linked / blob).symlink_to(good / blob)
    before = tine.inventory()

    for mistyped in ("alpine", "alpine:3", "images/app.tar", "out.d/app.tar", "oci:nowhere:1"):
        assert "no such file" in tine.refuses("image", "import", mistyped)
    assert "no OCI layout" in tine.refuses("image", "import", tmp_path)
    assert "docker save" in tine.refuses("image", "import", "docker-daemon:app:1", status=2)
    assert "built-in" in tine.refuses("image", "import", good, "--name", "base")
    assert "cannot be a name" in tine.refuses("image", "import", good, "--name", "a/b")
    assert "at least 128M" in tine.refuses("image", "import", good, "--disk", "1M")
    assert "is no reference" in tine.refuses("image", "import", "docker://--help")
    assert "it is empty" in tine.refuses("image", "import", "-")
    assert "a link that leads out of the source" in failure(tine, linked, "--name", "app")
    assert tine.inventory() == before


NOISE = random.Random(1).randbytes(MIB)


@pytest.mark.parametrize("verb, start, reason", [
    ("import", b"<html>Not found</html>", "it is not a bundle"),
    ("import", b"tine bundle\n\x09\0\0\0", "needs a newer Tine"),
    ("image import", NOISE, "it is neither a tar archive nor"),
    ("image import", pack(NOISE), "it is neither a tar archive nor"),
    ("image import", lzma.compress(b"KDMV" + NOISE, preset=0), "it is a VMDK disk"),
    ("image import", b"tine bundle\n" + NOISE, "it is a bundle"),
], ids=range(6))
def test_a_wrong_file_is_refused_before_its_end_has_come(tine, verb, start, reason):
    with tine.spawn(*verb.split(), "-", bufsize=0) as client:
        with contextlib.suppress(BrokenPipeError):
            client.stdin.write(start)
        wait_for(lambda: client.poll() is not None)
        assert client.returncode == 1 and reason in client.stderr.read().decode()
    wait_for(lambda: not open_inputs(tine))


def open_inputs(tine):
    folder = pathlib.Path(f"/proc/{tine.engine_pid()}/fd")
    return [path for path in folder.iterdir() if ".input-" in os.path.realpath(path)]


def test_an_interrupted_import_leaves_nothing(tine, tmp_path):
    disk = make_ext4(tmp_path / "root", "root", {"note": b""})
    before = tine.inventory()

    with tine.spawn("image", "import", "-") as sending:
        sending.stdin.write(tar(file("large", b"x" * 20 * MIB)))
        wait_for(lambda: open_inputs(tine))
        sending.kill()
    wait_for(lambda: not open_inputs(tine))

    with tine.spawn("image", "import", disk, stdin=subprocess.DEVNULL) as working:
        assert b"Starting libguestfs\n" in iter(working.stderr.readline, b"")
        supervisor = int(run("pgrep", "-P", tine.engine_pid(), "-x", "tine-assemble"))
        worker = pathlib.Path(f"/proc/{int(run('pgrep', '-P', supervisor))}")
        workspace = (worker / "cwd").readlink()
        assert "NoNewPrivs:\t1" in (worker / "status").read_text()
        assert workspace.stat().st_uid != 0
        working.send_signal(signal.SIGINT)
    wait_for(lambda: tine.inventory() == before)
    assert not workspace.exists() and not worker.exists() and not open_inputs(tine)


def test_the_api_refuses_requests_out_of_order(api):
    start = api.ImportImageRequest(start=api.ImportImage(name="app"))
    for requests, code in [
        ([api.ImportImageRequest(data=b"x")], grpc.StatusCode.INVALID_ARGUMENT),
        ([start, start], grpc.StatusCode.INVALID_ARGUMENT),
        ([start, api.ImportImageRequest(zero_bytes=1 << 63)], grpc.StatusCode.RESOURCE_EXHAUSTED),
        ([start, api.ImportImageRequest(data=b"x")], grpc.StatusCode.INVALID_ARGUMENT),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            list(api.images.Import(iter(requests)))
        assert refusal.value.code() == code
