"""What the client sends, and makes of answers that a real engine gives slowly or never."""
import concurrent.futures
import datetime
import io
import os
import tarfile
import threading

import grpc
import pytest

from scripted_engine import PATIENCE_S, refuse, wait_until


def after_input(*answers):
    return lambda requests, context: list(requests) and answers


def entry(path, kind="FILE", target=""):
    return {"entry": {"path": path.encode(), "type": f"FILE_TYPE_{kind}", "mode": 0o6755,
                      "link_target": target.encode()}}


def test_sizes_and_durations_read_as_on_the_command_line(engine, client):
    engine["Vms.CreateWithProgress"] = [{"progress": {"step": "Booting"}}, {"vm": {"id": "2"}}]
    reports = []

    vm = client.create(memory="1.5G", disk="2gb", accel="tcg", idle_suspend="1h30m", keep_for=0.1,
                       delete_after=datetime.timedelta(days=1), on_progress=reports.append)

    [sent] = engine.requests["Vms.CreateWithProgress"]
    assert (sent.memory_bytes, sent.disk_bytes, sent.accelerator) == (3 << 29, 2 << 30, 2)
    assert [value for _, value in sent.schedule.ListFields()] == [100, 5_400_000, 86_400_000]
    assert (vm.id, [report.step for report in reports]) == ("2", ["Booting"])


@pytest.mark.parametrize("options", [
    {"memory": "lots"}, {"memory": 0}, {"disk": "99E"}, {"cpus": -1}, {"accel": "xen"},
    {"delete_after": 0}, {"keep_for": "soon"}, {"idle_suspend": float("nan")}, {"keep_last": 0},
    {"labels": {"a": 1}}, {"name": 7}], ids=str)
def test_a_bad_option_is_refused_before_any_call(sdk, tmp_path, options):
    with pytest.raises(sdk.InvalidArgumentError):
        sdk.Client(home=tmp_path).create(**options)


def test_a_bad_address_is_explained(sdk, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "empty").touch()
    for options, words in [
        ({"home": tmp_path}, "put it on PATH"),
        ({"home": tmp_path / "empty"}, "Not a directory"),
        ({"host": "https://127.0.0.1"}, "HOST:PORT"),
        ({"host": "127.0.0.1"}, "needs TINE_TOKEN"),
        ({"host": "127.0.0.1", "token": "t", "ca_file": tmp_path / "empty"}, "no certificate"),
    ]:
        with pytest.raises(sdk.TineError, match=words):
            sdk.Client(**options).list_vms()


def test_with_removes_every_fork_although_one_fails(sdk, engine, vm):
    engine["Vms.Fork"] = {"vms": [{"id": "a"}, {"id": "b"}, {"id": "c"}]}
    engine["Vms.Remove"] = lambda request, context: refuse(
        "DATA_LOSS" if request.reference == "b" else "NOT_FOUND", "no")(request, context)

    with pytest.raises(sdk.DataLossError), vm.fork(3):
        pass

    assert {request.reference for request in engine.requests["Vms.Remove"]} == {"a", "b", "c"}


def test_a_lease_lasts_as_long_as_its_vm_is_held(engine, client):
    ended = threading.Event()

    def lease(request, context):
        context.add_callback(ended.set)
        yield from [{"progress": {"step": "Booting"}}, {"vm": {"id": "2"}}]
        ended.wait()
    engine["Vms.Lease"] = lease

    vm = client.create(leased=True)
    assert vm.id == "2" and not ended.is_set()
    del vm
    assert ended.wait(PATIENCE_S)


def test_closing_a_client_ends_its_calls(sdk, engine, client, vm):
    ended = threading.Event()
    engine["Vms.Suspend"] = lambda _, context: context.add_callback(ended.set) and ended.wait()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(vm.suspend)
        wait_until(lambda: engine.requests["Vms.Suspend"])
        client.close()
        assert isinstance(waiting.exception(PATIENCE_S), sdk.CancelledError)

    assert ended.wait(PATIENCE_S)
    assert vm.refresh().name == "main"


def test_record_and_replay_pass_on_text_that_is_split_in_a_character(engine, vm):
    pieces = [{"output": {"data": data}} for data in (b"caf\xc3", b"\xa9 \xc3")]
    engine["Recordings.Record"] = [*pieces, {"recording": {"id": "r"}}]
    engine["Recordings.Replay"] = [{"debugger_address": "here"}, {"result": {"exact": True}}]
    heard = []

    recording = vm.record("date", on_stdout=heard.append)

    assert recording.replay(gdb_port=0, on_debugger=heard.append).exact
    assert heard == ["caf", "é ", "\ufffd", "here"]
    assert [(sent.recording, sent.debug) for sent in engine.requests["Recordings.Replay"]] == [
        ("r", True)]


def test_a_view_takes_input_between_events(engine, vm):
    engine["Browser.View"] = lambda requests, context: (
        {"dialog": {"message": request.page or request.navigate}} for request in requests)

    with vm.view(page="cart") as view:
        assert view.read().dialog.message == "cart"
        view.navigate("about:blank")
        assert view.read().dialog.message == "about:blank"


def test_a_close_that_cannot_deliver_raises(sdk, engine, vm):
    def lose(requests, context):
        yield {}
        list(requests)
        yield {"delivered_bytes": 1}
        context.abort(grpc.StatusCode.UNAVAILABLE, "lost the connection")

    def hang(requests, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        yield {}
        ended.wait(PATIENCE_S)

    for service, failure, timeout in (lose, sdk.UnavailableError, None), (
            hang, sdk.DeadlineExceededError, 0.01):
        engine["Ports.Connect"] = service
        connection = vm.connect(80)
        connection.write("two")
        with pytest.raises(failure):
            connection.close(timeout=timeout)
        connection.close()

    with pytest.raises(KeyError), vm.connect(80) as connection:
        connection.write("half")
        raise KeyError


def test_closing_a_view_delivers_its_input(engine, vm):
    engine["Browser.View"] = after_input({"dialog": {}})

    with vm.view() as view:
        view.paste("last")

    assert [sent.text for sent in engine.requests["Browser.View"]] == ["", "last"]


@pytest.mark.parametrize("parts", [
    [{"hole_bytes": 1}], [{"attribute": {"name": b"user.a"}}],
    [entry(""), {"hole_bytes": (1 << 64) - 1}], [entry(""), {"attribute": {"name": b"user.\0"}}]])
def test_a_hole_or_an_attribute_that_makes_no_sense_is_refused(sdk, engine, vm, tmp_path, parts):
    engine["Files.Download"] = parts

    with pytest.raises((sdk.ProtocolError, OSError)):
        vm.files.download("/", tmp_path / "down")

    assert os.listdir(tmp_path) == []


def test_a_build_sends_its_context_without_what_is_ignored(engine, client, tmp_path):
    engine["Images.Build"] = after_input({"output": b"made"}, {"image": {"name": "app"}})
    for name in "a.c a.o src/b.o src/b1 src/d1 out/x out/keep/y".split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / ".dockerignore").write_text("# c\n**/*.o\n*/[a-c]?\n/out/\n!out/keep/*\n.*\nDock*")
    (tmp_path / "Dockerfile").write_text("FROM base\nCOPY . /app\n")
    heard = []

    assert client.build_image(tmp_path, on_output=heard.append).name == "app"

    first, *rest = engine.requests["Images.Build"]
    archive = tarfile.open(fileobj=io.BytesIO(b"".join(request.data for request in rest)))
    assert archive.getnames() == ["a.c", "out/keep/y", "src", "src/d1"]
    assert archive.extractfile("src/d1").read() == b"src/d1"
    assert (first.start.dockerfile, heard) == (b"FROM base\nCOPY . /app\n", ["made"])


def test_an_import_sends_holes_as_their_size(engine, client, tmp_path):
    engine["Images.Import"] = after_input({"image": {"name": "disk"}})
    (tmp_path / "disk").write_bytes(b"boot")
    os.truncate(tmp_path / "disk", 1 << 30)

    client.import_image(tmp_path / "disk")

    sent = engine.requests["Images.Import"]
    data = b"".join(request.data for request in sent)
    assert data.startswith(b"boot") and len(data) < 1 << 24
    assert len(data) + sum(request.zero_bytes for request in sent) == 1 << 30


def test_an_export_that_is_cut_leaves_the_old_file(sdk, engine, client, tmp_path):
    engine["Bundles.Export"] = [{"data": b"half"}]
    (tmp_path / "bundle").write_text("old")

    with pytest.raises(sdk.ProtocolError):
        client.export_bundle("base", tmp_path / "bundle")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("parts", [
    [entry("../secret")],
    [entry("inner", "DIRECTORY"), entry("inner/../../secret")],
    [entry("up", "SYMLINK", "..")],
    [entry("here", "SYMLINK", "."), entry("up", "SYMLINK", "here/..")],
    [entry("stolen", "HARD_LINK", "../secret")],
    [entry("stolen", "HARD_LINK", "planted/secret")],
    [entry("planted/secret")],
    [entry("planted", "DIRECTORY"), entry("planted/secret")],
    [entry("endless"), {"data": bytes(1 << 20)}],
])
def test_a_download_stays_inside_its_destination(sdk, engine, vm, tmp_path, parts):
    engine["Files.Download"] = [entry("", "DIRECTORY"), *parts]
    (tmp_path / "secret").write_text("mine")
    (tmp_path / "down").mkdir()
    (tmp_path / "down/planted").symlink_to(tmp_path)

    with pytest.raises((sdk.TineError, NotADirectoryError)):
        vm.files.download("/", tmp_path / "down", max_size="1M")

    assert (tmp_path / "secret").read_text() == "mine"
    assert set(os.listdir(tmp_path / "down")) <= {"planted", "inner", "here"}


@pytest.mark.parametrize("choice, names", [("skip", ["file"]), ("keep", ["file", "link"])])
def test_a_download_can_take_outside_links_but_no_setuid(engine, vm, tmp_path, choice, names):
    engine["Files.Download"] = [entry("", "DIRECTORY"), entry("link", "SYMLINK", ".."),
                                entry("file")]

    vm.files.download("/", tmp_path, outside_links=choice)

    assert sorted(os.listdir(tmp_path)) == names
    assert (tmp_path / "file").stat().st_mode & 0o7100 == 0o100
