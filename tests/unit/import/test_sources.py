"""What each kind of source becomes, and what is refused. No VM runs here."""
import base64
import bz2
import filecmp
import json
import lzma
import os
import random
import shutil
import struct
import subprocess
import tarfile

import pytest

from assembler import Assembler, run
from registry import push, serve_registry
from sources import (Layout, blob_name, digest, entry, file, folder, hard_link, layout_of, pack,
                     symlink, tar)

NOISE = random.Random(1).randbytes(300_001)
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
SYSTEMD = [file("lib/systemd/systemd"), symlink("sbin/init", "/lib/systemd/systemd")]
BCRYPT_OF_WORD = "$2b$04$......................qpr57x7gk0mXpvMqscTmf/U4Xl6Kh5."
SMALL = tar(file("etc/motd", b"hello"), file("noise", NOISE))


@pytest.fixture(scope="module")
def assembler(tmp_path_factory):
    path = tmp_path_factory.mktemp("assembler")
    yield Assembler(path)
    shutil.rmtree(path)


def same(first, second):
    return first.boot == second.boot and filecmp.cmp(first.path, second.path, shallow=False)


def zstd(data):
    """One frame of raw blocks."""
    blocks = [data[at:at + 65536] for at in range(0, len(data), 65536)]
    return b"\x28\xb5\x2f\xfd\x00\x58" + b"".join(
        (len(block) << 3 | (number == len(blocks))).to_bytes(3, "little") + block
        for number, block in enumerate(blocks, 1))


def flip(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1:]


# Files

def test_files_keep_all_that_describes_them(assembler):
    disk = assembler.imports(tar(
        folder("./", mode=0o750),
        file("su", NOISE, mode=0o6755, uid=4_000_000_000, gid=70_000, mtime=1234567890.5,
             attributes={"security.capability": CAPABILITY, "user.empty": b"",
                         "trusted.long": b"x" * 2000, "com.apple.quarantine": b"1"}),
        hard_link("a/b/again", "./su"),
        entry("tty", tarfile.CHRTYPE, devmajor=4, devminor=64),
        entry("nvme", tarfile.BLKTYPE, devmajor=259, devminor=70_000),
        entry("fifo", tarfile.FIFOTYPE),
        symlink("short", "s" * 59, uid=7), symlink("long", "l" * 60),
        symlink("longest", "m" * 4095),
        file("future", mtime=5_000_000_000), file("past", mtime=-1),
        file("e\u0301 \u00e9"), file("latin-\udce9"), file("n" * 255), file("/absolute"),
        file(".wh.is-no-whiteout-here")))

    assert disk.read("a/b/again") == NOISE
    for words in ("Mode: 06755", "Group: 70000", f"User: {4_000_000_000 - 2**32}", "Links: 2",
                  f"mtime: 0x{1234567890:x}:{500_000_000 << 2:x}"):
        assert words in disk.stat("su")
    assert disk.attribute("su", "security.capability") == CAPABILITY
    assert disk.attribute("su", "trusted.long") == b"x" * 2000
    assert "user.empty (0)" in disk.stat("su") and "apple" not in disk.stat("su")
    assert "Mode: 0750" in disk.stat("/")
    assert "character special" in disk.stat("tty") and "number: 04:64" in disk.stat("tty")
    assert "block special" in disk.stat("nvme") and "number: 259:70000" in disk.stat("nvme")
    assert "Type: FIFO" in disk.stat("fifo")
    assert f'dest: "{"s" * 59}"' in disk.stat("short") and "User: 7 " in disk.stat("short")
    assert (disk.read("long"), disk.read("longest")) == (b"l" * 60, b"m" * 4095)
    assert f"mtime: 0x{5_000_000_000 - 2**32:x}:00000001" in disk.stat("future")
    assert "mtime: 0xffffffff:00000000" in disk.stat("past")
    assert {"e\u0301 \u00e9", "latin-\udce9", "n" * 255, "absolute",
            ".wh.is-no-whiteout-here"} <= set(disk.names("/"))
    assert disk.read("lib/modules/6.1-test/kernel/dummy.ko") == b"a module"


def test_an_acl_in_text_becomes_the_kernels(assembler):
    text = "user::rw-,group::r--,other::---,user:12:rwx,mask::rwx"
    disk = assembler.imports(tar(file("f", mode=0o670, pax_headers={"SCHILY.acl.access": text})))

    rules = struct.iter_unpack("<HHi", disk.attribute("f", "system.posix_acl_access")[4:])
    assert [(tag, bits) for tag, bits, _ in rules] == [(1, 6), (2, 7), (4, 4), (16, 7), (32, 0)]
    assert "Mode: 0670" in disk.stat("f")


def test_large_folders_are_indexed_and_holes_stay_holes(assembler, tmp_path):
    with (tmp_path / "sparse").open("wb") as sparse:
        for number in range(1, 500):
            sparse.seek(number << 27)
            sparse.write(b"island")
    names = [f"{number:040}" for number in range(5000)]

    many = assembler.imports(tar(*(file(f"many/{name}") for name in names)))
    holes = assembler.imports(run("tar", "-cSC", tmp_path, "sparse"))

    assert many.names("many") == names
    assert b"Root node dump" in many.ask("htree many")
    assert f"Size: {(499 << 27) + 6} " in holes.stat("sparse")
    with holes.path.open("rb") as raw:
        raw.seek(int(holes.ask(f"bmap sparse {499 << 15}")) * 4096)
        assert raw.read(7) == b"island\0"


@pytest.mark.parametrize("compress", [
    pack, bz2.compress, lzma.compress, zstd,
    lambda data: pack(data[:1000]) + pack(data[1000:]) + bytes(100)])
def test_compression_changes_nothing(assembler, compress):
    assert same(assembler.imports(compress(SMALL)), assembler.imports(SMALL))
    assert assembler.imports(layout_of(SMALL, compress=compress).archive()).read("noise") == NOISE


# Layers

def test_whiteouts_hide_only_what_is_below(assembler):
    lower = tar(file("gone"), file("tree/deep/leaf"), file("opaque/old"), file("opaque/sub/old"),
                file("first", b"old"), hard_link("second", "first"), file("was-file"),
                file("was-folder/child"), folder("kept", attributes={"user.old": b"1"}),
                file("kept/child"), folder("usr/lib"), symlink("lib", "usr/lib"), file("lib/one"),
                file("lib/two"), file("reborn/old"))
    upper = tar(file(".wh.gone"), file(".wh.tree"), file(".wh.never-there"),
                file("opaque/sub/before"), file("opaque/.wh..wh..opq"), file("opaque/after"),
                file("own"), file(".wh.own"), file("first", b"new"), hard_link("third", "second"),
                folder("was-file"), file("was-folder", b"file"), folder("kept", mode=0o700),
                file("was-folder/.wh.child"), file("tree/.wh.deep"),
                file("lib/.wh.one"), file(".wh.reborn"), file("reborn/new"))
    disk = assembler.imports(layout_of(lower, b"", tar(), upper).archive())

    assert not {"gone", "tree"} & set(disk.names("/"))
    assert not [name for name in disk.names("/") if name.startswith(".wh.")]
    assert "own" in disk.names("/")
    assert (disk.names("opaque"), disk.names("opaque/sub")) == (["after", "sub"], ["before"])
    assert [disk.read(name) for name in ("first", "second", "third")] == [b"new", b"old", b"old"]
    assert "Type: directory" in disk.stat("was-file") and disk.read("was-folder") == b"file"
    assert disk.names("kept") == ["child"]
    assert "Mode: 0700" in disk.stat("kept") and "user.old" not in disk.stat("kept")
    assert disk.names("usr/lib") == ["modules", "two"]
    assert disk.names("reborn") == ["new"]


def test_what_umoci_and_skopeo_write_reads_the_same(assembler, tmp_path):
    (tmp_path / "files/sub").mkdir(parents=True)
    (tmp_path / "files/sub/kept").write_bytes(NOISE)
    (tmp_path / "files/dropped").write_text("x")
    image = f"{tmp_path}/layout:one"
    run("umoci", "init", "--layout", tmp_path / "layout")
    run("umoci", "new", "--image", image)
    run("umoci", "insert", "--rootless", "--image", image, tmp_path / "files", "/app")
    run("umoci", "insert", "--rootless", "--image", image, "--whiteout", "/app/dropped")
    run("umoci", "config", "--image", image, "--config.env=COLOUR=blue")
    run("skopeo", "copy", f"oci:{image}", f"oci-archive:{tmp_path}/oci.tar")
    run("skopeo", "copy", f"oci:{image}", f"docker-archive:{tmp_path}/saved.tar:team/app:1")
    saved = (tmp_path / "saved.tar").read_bytes()

    disk = assembler.imports(run("tar", "-cC", tmp_path / "layout", "."))

    assert (disk.names("app"), disk.read("app/sub/kept")) == (["sub"], NOISE)
    assert b"COLOUR=blue" in disk.boot
    assert same(disk, assembler.imports((tmp_path / "oci.tar").read_bytes()))
    assert same(disk, assembler.imports(pack(saved), "--tag=app:1"))
    assert "no image tagged 'pp:1'" in assembler.refuses(saved, "--tag=pp:1")
    assert "does not match its digest" in assembler.refuses(flip(saved, saved.index(NOISE)))
    assert "its config: it is damaged" in assembler.refuses(flip(saved, saved.index(b"blue")))


def test_a_saved_image_may_have_a_linked_layer_and_a_stray_file(assembler):
    config = json.dumps({"rootfs": {"diff_ids": [digest(SMALL)] * 2}}).encode()
    first, second, name = "a" * 64 + "/layer.tar", "b" * 64 + "/layer.tar", digest(config)[7:]
    manifest = json.dumps([{"Config": name, "Layers": [first, second]}]).encode()
    saved = tar(file(first, SMALL), symlink(second, f"../{first}"), file(name, config),
                file("manifest.json", manifest), file("README"))
    assert assembler.imports(saved).read("noise") == NOISE


def test_a_root_with_a_manifest_is_still_a_root(assembler):
    assert assembler.imports(tar(file("manifest.json", b"{}"), file("app"))).read(
        "manifest.json") == b"{}"


def test_the_tag_and_the_platform_choose_the_image(assembler):
    layout = Layout()
    platforms = [layout.image(tar(file("is", name.encode())), architecture=name)
                 | {"platform": {"os": "linux", "architecture": name}}
                 for name in ("arm64", "amd64")]
    layout.list(layout.blob("index.v1+json", {"manifests": platforms}), "both")
    layout.list(layout.blob("index.v1+json", {"manifests": platforms[:1]}), "arm")
    source = layout.archive()

    assert assembler.imports(source, "--tag=both").read("is") == b"amd64"
    assert "it is for 'linux/arm64'" in assembler.refuses(source, "--tag=arm")
    assert "choose with --tag (its tags: 'both', 'arm')" in assembler.refuses(source)
    assert "no image tagged 'other'" in assembler.refuses(source, "--tag=other")
    assert "has no tags" in assembler.refuses(SMALL, "--tag=both")


def test_a_config_of_any_shape_is_survived(assembler):
    odd = {"Env": ["A=1", "bare", 7, None], "Cmd": "text",
           "Labels": {"k": [], "nul": "a\0b", "half": "\ud800A"},
           "User": {}, "ExposedPorts": 1 << 70, "Entrypoint": None, "WorkingDir": "app/"}
    boot = assembler.imports(layout_of(SMALL, config=odd).archive()).boot
    assert b"A=1" in boot and b"/app" in boot and b"bare" not in boot


# What makes it a VM

def test_names_and_mounts_are_made_to_work(assembler):
    devices = ["UUID=1 / xfs defaults 0 1", " /dev/sda2 /home ext4 defaults", "LABEL=x /x vfat ro",
               "/swapfile none swap sw", "rootfs / auto rw"]
    others = ["# /dev/sdb /old", "tmpfs /tmp tmpfs size=1G", "/srv /www none bind", ""]
    disk = assembler.imports(tar(
        *SYSTEMD, file("etc/fstab", "\n".join(devices + others).encode()), file("etc/hosts"),
        symlink("etc/resolv.conf", "../run/systemd/resolve/stub"), file(".dockerenv"),
        file("etc/machine-id", b"1" * 32), folder("etc/cloud"), symlink("run", "var/run")))

    lines = disk.read("etc/fstab").decode().split("\n")
    assert [line.partition("system: ")[2] for line in lines[:5] if line[0] == "#"] == devices
    assert lines[5:] == others
    assert disk.read("etc/resolv.conf") == b"nameserver 10.0.2.3\n"
    assert disk.read("etc/hosts").startswith(b"127.0.0.1 localhost\n")
    assert disk.read("etc/machine-id") == b"" and ".dockerenv" not in disk.names("/")
    assert disk.names("etc/cloud") == ["cloud-init.disabled"]
    assert "serial-getty@ttyS0.service" in disk.names("etc/systemd/system")
    assert "Type: directory" in disk.stat("run") and "Mode: 01777" in disk.stat("tmp")


def test_of_a_containers_inits_only_systemd_runs_and_only_once(assembler):
    other = tar(file("sbin/init", mode=0o755))
    systemd = layout_of(tar(SYSTEMD[0]), config={"Cmd": ["/lib/systemd/systemd"]})

    assert b"init=none" in assembler.imports(layout_of(other).archive()).boot
    assert b"init=" not in assembler.imports(other).boot
    disk = assembler.imports(systemd.archive())
    assert b"init=" not in disk.boot and b"systemd" not in disk.boot
    assert 'dest: "/lib/systemd/systemd"' in disk.stat("sbin/init")


def test_the_disk_grows_with_the_content_unless_it_is_given(assembler):
    assert assembler.imports(SMALL, "--size=0").path.stat().st_size == 8 << 30
    for megabytes in (7, 9):
        source = tar(file("big", b"x" * (megabytes << 20)))
        assert "give a larger --disk" in assembler.refuses(source, f"--size={8 << 20}")


# Damaged and hostile sources

HOSTILE_ENTRIES = {
    "has '..'": lambda outside: [file(f"../../../..{outside}/planted")],
    "'a/../b'": lambda outside: [folder("a"), file("a/../b")],
    "link to something that is not in the image":
        lambda outside: [symlink("door", outside), file("door/planted")],
    "leads out of the image":
        lambda outside: [symlink("door", f"../../../..{outside}"), file("door/planted")],
    "'copy': it is a hard link to something that is not in the image":
        lambda outside: [hard_link("copy", outside / "secret")],
    "'climber': it is a hard link":
        lambda outside: [hard_link("climber", f"../..{outside}/secret")],
    "'sneak': it is a hard link":
        lambda outside: [symlink("door", outside), hard_link("sneak", "door/secret")],
    "hard link to a folder": lambda outside: [folder("a"), hard_link("a/loop", "a")],
    "too many links": lambda outside: [symlink("a", "b"), symlink("b", "a"), file("a/c")],
    "no folder": lambda outside: [file("a"), file("a/b")],
    "root must be a folder": lambda outside: [symlink(".", outside)],
    "name is too long": lambda outside: [file("n" * 256)],
    "target is empty or too long": lambda outside: [symlink("a", "t" * 4096)],
    "out of range": lambda outside: [file("a", uid=1 << 32)],
    "more than ext4's 4 KiB": lambda outside: [file("a", attributes={"user.a": b"x" * 5000})],
    "cannot write '/a'": lambda outside: [file("a", attributes={"system.posix_acl_access": b"x"})],
    "a name without an id": lambda outside: [file("a", pax_headers={
        "SCHILY.acl.access": "user::rw-,group::r--,other::---,user:someone:rwx,mask::rwx"})],
    "another architecture":
        lambda outside: [file("bin/sh", b"\x7fELF".ljust(18, b"\0") + b"\xb7".ljust(50, b"\0"))],
    "cannot add /lib/modules": lambda outside: [symlink("lib", outside)],
}


@pytest.mark.parametrize("words", HOSTILE_ENTRIES)
def test_a_hostile_entry_is_refused_and_reaches_nothing(assembler, tmp_path, words):
    (tmp_path / "secret").write_text("kept")
    archive = tar(*HOSTILE_ENTRIES[words](tmp_path))

    assert words in assembler.refuses(archive)
    assert words in assembler.refuses(layout_of(archive).archive())
    assert os.listdir(tmp_path) == ["secret"]


def test_links_and_absolute_names_mean_the_images_own_files(assembler, tmp_path):
    (tmp_path / "secret").write_text("kept")
    lower = tar(file(f"{tmp_path}/secret"), symlink("door", tmp_path))
    upper = tar(file("door/new"), file("door/.wh.secret"))
    disk = assembler.imports(layout_of(lower, upper).archive())

    assert disk.names(tmp_path) == ["new"]
    assert os.listdir(tmp_path) == ["secret"]


def damaged_layout(change):
    layout = layout_of(SMALL)
    return layout.archive(*change(layout, blob_name(layout.layers[0])) or ())


def swap_for_link(layout, name):
    del layout.files[name]
    return [symlink(name, "/etc/hostname")]


def endless_indexes():
    layout = Layout()
    descriptor = layout.image(SMALL)
    for _ in range(9):
        descriptor = layout.blob("index.v1+json", {"manifests": [descriptor]})
    return layout.list(descriptor).archive()


@pytest.mark.parametrize("compress", [bytes, pack, bz2.compress, lzma.compress, zstd])
def test_the_start_of_a_source_is_judged_only_once_it_tells(assembler, compress):
    btrfs = NOISE[:65600] + b"_BHRfS_M" + random.Random(2).randbytes(1 << 20)
    good, wrong = compress(btrfs), compress(btrfs.replace(b"_BHRfS_M", bytes(8)))

    assert "too little of it has arrived" in assembler.identify(good[:60_000])
    assert assembler.identify(good[:1_000_000]) == ""
    assert "neither a tar archive nor" in assembler.identify(wrong[:1_000_000])


DAMAGED = [
    ("it is empty", b""),
    ("it is empty", pack(b"")),
    ("neither a tar archive nor", b"<html>Not found</html>"),
    ("it is a VMDK disk", b"KDMV" + bytes(1000)),
    ("cut short", SMALL[:100_000]),
    ("no end mark", SMALL[:1024]),
    ("damaged", flip(SMALL, 1030)),
    *(("cut short", compress(SMALL)[:-5])
      for compress in (pack, bz2.compress, lzma.compress, zstd)),
    ("incorrect data check", flip(pack(SMALL), 100_000)),
    ("layer 1: it is damaged", damaged_layout(
        lambda layout, name: layout.files.update({name: pack(tar(file("other")))}))),
    ("is missing", damaged_layout(lambda layout, name: layout.files.__delitem__(name))),
    ("a link that leads out of the source", damaged_layout(swap_for_link)),
    *(("its index: it is not valid JSON", damaged_layout(
        lambda layout, name: layout.files.update({"index.json": text})))
      for text in (b"", b"{", b"[" * 100_000, b"/*\"*/" + b"[" * 100_000)),
    ("it lists no image", damaged_layout(
        lambda layout, name: layout.files.update({"index.json": b"[1]"}))),
    ("is no SHA-256", Layout().list({"digest": "sha256:../../../etc/hostname"}).archive()),
    ("nested too deeply", endless_indexes()),
    ("does not match its digest", layout_of(SMALL, rootfs={"diff_ids": [digest(b"")]}).archive()),
    ("has 1 layers, and its config 0", layout_of(SMALL, rootfs={}).archive()),
    ("layer 1: 'noise': the archive is damaged", layout_of(SMALL[:100_000]).archive()),
    ("it is for 'linux/arm64'", layout_of(SMALL, architecture="arm64").archive()),
    ("it is for 'windows/amd64'", layout_of(SMALL, os="windows").archive()),
    *(("'" + name + "'", layout_of(tar(file(name))).archive()) for name in (".wh.", ".wh...")),
    ("'manifest.json' is missing", tar(file("a" * 64 + "/layer.tar", SMALL))),
]


@pytest.mark.parametrize("words, source", DAMAGED, ids=[words for words, _ in DAMAGED])
def test_a_damaged_source_is_refused(assembler, words, source):
    assert words in assembler.refuses(source)


def test_a_decompression_bomb_is_stopped(assembler):
    zeros = tar(file("zeros", bytes(5 << 20)))
    small = f"--size={8 << 20}"
    for source in (bz2.compress(zeros * 2), layout_of(zeros, zeros).archive()):
        assert "unpacks to more than 8.0" in assembler.refuses(source, small)


@pytest.mark.parametrize("words, options", [
    ("has a backing file", ["-F", "raw", "-b", "other"]),
    ("has an external data file", ["-o", "data_file=other"]),
])
def test_a_disk_that_names_another_file_is_refused(assembler, tmp_path, words, options):
    (tmp_path / "other").write_bytes(bytes(4096))
    subprocess.run(["qemu-img", "create", "-qf", "qcow2", *options, "disk", "1M"], cwd=tmp_path,
                   check=True)
    disk = (tmp_path / "disk").read_bytes()
    assert words in assembler.refuses(disk)
    assert words in assembler.refuses(pack(disk))


def test_a_qcow2_that_is_cut_short_is_refused(assembler, tmp_path):
    (tmp_path / "raw").write_bytes(NOISE * 4)
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", tmp_path / "raw", tmp_path / "disk")
    disk = (tmp_path / "disk").read_bytes()
    for size in (50, 100_000, len(disk) - 200_000):
        assert "damaged or cut short" in assembler.refuses(disk[:size])


# Registries

def test_a_pull_uses_the_saved_login_and_checks_what_it_gets(assembler, tmp_path):
    layout = layout_of(SMALL, config={"Env": ["COLOUR=blue"]})
    (tmp_path / "users").write_text(f"me:{BCRYPT_OF_WORD}")
    logins = tmp_path / "auth.json"
    with serve_registry(tmp_path, auth={"htpasswd": {"realm": "test",
                                                     "path": f"{tmp_path}/users"}}) as address:
        push(f"oci:{layout.save(tmp_path / 'layout')}", f"{address}/app:1", "--format=v2s2",
             "--dest-creds=me:word")
        logins.write_text("{}")
        login = {"REGISTRY_AUTH_FILE": str(logins)}
        assert "authentication required" in assembler.refuses(b"", f"--pull={address}/app:1",
                                                              **login)

        logins.write_text(json.dumps(
            {"auths": {address: {"auth": base64.b64encode(b"me:word").decode()}}}))
        assert same(assembler.imports(b"", f"--pull={address}/app:1", **login),
                    assembler.imports(layout.archive()))
        assert "manifest unknown" in assembler.refuses(b"", f"--pull={address}/app:2", **login)

        [stored] = tmp_path.glob(f"storage/**/blobs/*/*/{layout.layers[0]['digest'][7:]}/data")
        stored.write_bytes(flip(stored.read_bytes(), 1000))
        assert "did not match" in assembler.refuses(b"", f"--pull={address}/app:1", **login)
