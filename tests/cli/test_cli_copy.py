"""cp, against guests that keep each upload as it came and send it back on request."""

import os
import random
import signal
import socket
import threading

import pytest

from scripted_engine import MESSAGES, PATIENCE_S, refuse, wait_until

FILE = {"type": "FILE_TYPE_FILE", "mode": 0o644}


@pytest.fixture
def trees(engine, tmp_path, monkeypatch):
    """The parts of each finished upload, by VM and path. Every VM also has the folder /root."""
    monkeypatch.chdir(tmp_path)
    kept = {}

    def stat(request, context):
        if (request.vm, request.path) in kept:
            top = MESSAGES["tine.v1.TreePart"](**kept[request.vm, request.path][0])
            return {"type": top.entry.type}
        if request.path != b"/root":
            refuse("NOT_FOUND", "no such file")(request, context)
        return {"type": "FILE_TYPE_DIRECTORY"}

    def upload(requests, context):
        destination = next(requests).destination
        parts = [{field.name: value for field, value in r.part.ListFields()} for r in requests]
        kept[destination.vm, destination.path] = parts
        return {}

    engine["Files.Stat"] = stat
    engine["Files.Upload"] = upload
    engine["Files.Download"] = lambda request, context: kept[request.vm, request.path]
    return kept


def describe(top):
    def entry(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return status.st_mode, status.st_mtime_ns, status.st_nlink, content

    return {path.relative_to(top): entry(path) for path in [top, *top.rglob("*")]}


def test_a_tree_survives_a_trip_through_two_vms(tine, trees, tmp_path):
    source = tmp_path / "a:b"
    (source / "sub/empty").mkdir(parents=True)
    (source / "sub/big").write_bytes(random.Random(3).randbytes(12 << 20))
    (source / "\udcff\n -").touch(0o400)
    (source / "link").symlink_to("/nowhere")
    os.link(source / "sub/big", source / "twin")
    os.mkfifo(source / "fifo")

    assert tine("cp", "./a:b", "one:/root") == ("", "")
    assert tine.json("cp", "one:/root/a:b", "two:/copy") == {"entries": 8, "size_bytes": 12 << 20}
    tine("cp", "two:/copy", ".")
    assert describe(tmp_path / "copy") == describe(source)


def test_depth_is_limited_by_neither_path_length_nor_descriptors(tine, trees):
    few_descriptors = ["prlimit", "--nofile=32:1024"]
    paths = [b"/".join([b"n" * 200] * depth) for depth in range(60)]
    trees["web", b"/deep"] = [
        {"entry": {"path": path, "type": "FILE_TYPE_DIRECTORY", "mode": 0o755}} for path in paths]
    assert tine.start("cp", "web:/deep", ".", wrapper=few_descriptors).wait() == 0
    assert tine.start("cp", "deep", "web:/back", wrapper=few_descriptors).wait() == 0
    assert [part["entry"].path for part in trees["web", b"/back"]] == paths


def test_a_symlink_is_followed_only_when_asked(tine, trees, tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    (tmp_path / "link").symlink_to("file")
    tine("cp", "link", "web:/kept")
    tine("cp", "-L", "link", "web:/followed")
    assert trees["web", b"/kept"][0]["entry"].link_target == b"file"
    assert trees["web", b"/followed"][1] == {"data": b"content"}


def test_sockets_are_skipped_aloud(tine, trees):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    assert "skipped 1" in tine("cp", ".", "web:/new")[1]
    assert "a socket or a device" in tine.error("cp", "socket", "web:/new")


@pytest.mark.parametrize("parts", [
    [{"hole_bytes": 1}], [{"attribute": {"name": b"user.a"}}],
    [{"entry": FILE}, {"hole_bytes": (1 << 64) - 1}], [{"entry": FILE}, {"hole_bytes": 1 << 63}],
    [{"entry": FILE}, {"attribute": {"name": b"user.\0"}}]])
def test_a_senseless_hole_or_attribute_is_refused(tine, engine, trees, tmp_path, parts):
    engine["Files.Download"] = parts

    tine("cp", "one:/root", "down", status=1)

    assert not list(tmp_path.glob("down")) + list(tmp_path.glob(".tine-*"))


def test_a_second_copy_does_not_follow_what_the_first_planted(tine, trees, tmp_path):
    (tmp_path / "private").mkdir()
    trees["web", b"/out"] = [{"entry": {"type": "FILE_TYPE_SYMLINK", "link_target": b"private"}}]
    trees["web", b"/key"] = [{"entry": FILE}]
    tine("cp", "web:/out", "out")
    assert "out is a symlink" in tine.error("cp", "web:/key", "out")
    assert not os.listdir("private")
    tine("cp", "web:/key", "out/")
    assert os.listdir("private") == ["key"]


@pytest.mark.parametrize("cut", ["engine", "signal"])
def test_a_cut_download_leaves_things_as_they_were(tine, engine, trees, tmp_path, cut):
    release = threading.Event()

    def download(request, context):
        context.add_callback(release.set)
        yield from [{"entry": FILE}, {"data": b"new"}]
        release.wait(PATIENCE_S)
        refuse("UNAVAILABLE", "gone")(request, context)

    engine["Files.Stat"] = FILE
    engine["Files.Download"] = download
    (tmp_path / "file").write_text("old")
    process = tine.start("cp", "web:/file", "file")
    wait_until(lambda: len(os.listdir()) == 2)
    if cut == "engine":
        release.set()
    else:
        process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == {"engine": 1, "signal": -signal.SIGINT}[cut]
    assert os.listdir() == ["file"] and (tmp_path / "file").read_text() == "old"


@pytest.mark.parametrize("source", ["big", "web:/big"])
def test_a_refused_upload_ends_the_copy(tine, engine, trees, tmp_path, source):
    (tmp_path / "big").write_bytes(bytes(32 << 20))
    tine("cp", "big", "web:/big")
    engine["Files.Upload"] = refuse("RESOURCE_EXHAUSTED", "the disk is full")
    assert "the disk is full" in tine.error("cp", source, "other:/root")
