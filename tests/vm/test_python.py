"""The Python package on real VMs. tests/python has what needs none."""
import asyncio
import io
import os
import random
import subprocess
import sys

import pytest

from guides import reading
from harness import COMMAND_TIMEOUT_S, MIB, Vm, disposable_home, wait_for
from test_files import (PRIVILEGES, check_sparse_tree, guest_attribute, make_sparse_tree,
                        set_guest_attribute)
from test_ports import PORT, ask, serve
from test_remote import Host


@pytest.fixture(scope="module")
def client(sdk, shared_home):
    shared_home.run("engine", "start")
    with sdk.Client(home=shared_home.home) as client:
        yield client
    shared_home.clear()


@pytest.fixture(scope="module")
def vm(client):
    with client.create(name="main", labels={"suite": "python"}) as vm:
        yield vm


@pytest.fixture
def fork(vm):
    with vm.fork() as [fork]:
        yield fork


def has_ended(vm, process):
    return next(each for each in vm.processes() if each.id == process.id).info.exit


def test_the_examples_in_the_manual_run(client, shared_home, python_path, tmp_path):
    before = client.list_vms()
    # Debian 13's protobuf warns as it is imported.
    strict = "-W error -W 'ignore:Type google.protobuf' -W ignore:datetime.datetime.utcfrom"
    python = {"$ python3": f"$ PYTHONPATH={python_path} {sys.executable} {strict}"}

    with reading("docs/python.md", shared_home, tmp_path, python) as reader:
        reader.follow()

    assert client.list_vms() == before


def test_exec_gives_status_and_both_streams(vm):
    data, heard = random.Random(1).randbytes(MIB), []

    result = vm.exec("cat; echo $A $PWD $USER >&2; exit 3", stdin=data, env={"A": "é"}, cwd="/tmp",
                     user="nobody", on_stderr=heard.append)
    cut = vm.exec(["printf", "%s", "a b;c"], stdin=io.BytesIO(8 * data), max_output=3)

    assert (result.exit_code, result.stdout_bytes) == (3, data)
    assert result.stderr == "".join(heard) == "é /tmp nobody\n"
    assert (cut.stdout, cut.dropped_bytes) == ("b;c", 2)


def test_failures_raise_by_kind(sdk, client, vm):
    with pytest.raises(sdk.CommandTimeoutError, match="'sleep 1000' timed out"):
        vm.exec("sleep 1000", timeout=0.05)
    with pytest.raises(sdk.CommandError, match="exited with 2: 'lost'.*allow='a.test'") as failure:
        vm.exec("echo lost >&2; getent ahostsv4 a.test.", check=True)
    assert failure.value.result.denials[-1].lookup.verdict == "denied"

    for kind, attempt in [
        (sdk.NotFoundError, lambda: client.get_vm("nobody")),
        (sdk.NotFoundError, lambda: vm.files.read("/nowhere")),
        (sdk.AlreadyExistsError, lambda: client.create(name="main")),
        (sdk.InvalidArgumentError, lambda: vm.files.read("/etc")),
        (sdk.InvalidArgumentError, lambda: vm.snapshot("no spaces")),
        (sdk.FailedPreconditionError, lambda: client.remove(vm)),
        (sdk.FailedPreconditionError, vm.screenshot),
        (sdk.ResourceExhaustedError, lambda: vm.files.read("/etc/passwd", max_size=10)),
    ]:
        with pytest.raises(kind, match=r"\A.+\Z"):
            attempt()


def test_a_stream_takes_input_and_dies_with_its_reader(vm):
    with vm.stream("read word; stty size; echo $word", stdin=True, terminal=(24, 80)) as shell:
        shell.resize(30, 100)
        shell.write("hello\n")
        assert shell.wait().stdout.split() == ["hello", "30", "100", "hello"]

    dropped = vm.stream("echo begun; sleep 1000")
    assert dropped.read().text == "begun\n"
    process = dropped.process
    del dropped
    assert wait_for(lambda: has_ended(vm, process)).signal == 9


def test_a_spawned_process_outlasts_waits_streams_and_a_suspend(sdk, fork):
    process = fork.spawn("echo one; cat", stdin=True)
    with pytest.raises(sdk.DeadlineExceededError):
        process.wait(timeout="50ms")
    with process.attach() as first:
        assert first.read().text == "one\n"
        fork.suspend()
        with pytest.raises(sdk.UnavailableError):
            first.read()
    assert fork.info.state == "suspended"
    fork.resume()

    with process.attach(offset=first.offset) as second:
        second.write("two\n")
        second.close_stdin()
        assert second.wait().stdout == "two\n"
    assert process.wait().stdout == "one\ntwo\n"
    killed = fork.spawn(["sleep", "1000"])
    killed.kill(15)
    assert killed.wait().exit_code == 143


def test_asyncio_streams_and_cancelling_kills(sdk, shared_home, vm):
    async def main():
        async with sdk.aio.Client(home=shared_home.home) as client:
            async with await client.get_vm("main") as same:
                lines = asyncio.Queue()
                task = asyncio.create_task(same.exec("echo begun; sleep 1000", on_stdout=lines.put))
                assert await lines.get() == "begun\n"
                process = (await same.processes())[-1]
                task.cancel()
                assert (await process.wait()).signal == 9
                assert task.cancelled()
                return [piece.text async for piece in await same.stream("echo alive")]

    assert asyncio.run(asyncio.wait_for(main(), COMMAND_TIMEOUT_S)) == ["alive\n"]
    assert vm.refresh().state == "running", "`with` must leave a VM that was only looked up"


def test_exit_is_clean_while_stdin_is_still_being_read(shared_home, vm, python_path):
    script = "import sys, tine; tine.get_vm('main').exec('true', stdin=sys.stdin.buffer)"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, cwd=python_path,
                          env=shared_home.script_environment()) as program:
        assert program.wait(COMMAND_TIMEOUT_S) == 0


def test_files_are_written_read_listed_and_watched(vm):
    files, odd = vm.files, os.fsdecode(b"\xff")
    files.write("/srv/new/run", "old", mode=0o4755)
    files.write("/srv/new/run", "#!/bin/sh\necho é")
    with files.watch("/srv/new") as changes:
        files.mkdir("/srv/new/a/b")
        event = changes.read()
    files.write("/srv/new/empty", b"")
    files.move("/srv/new/empty", f"/srv/new/{odd}")

    assert (event.change, event.path) == ("created", "/srv/new/a")
    assert vm.exec("/srv/new/run").stdout == "é\n"
    assert files.stat("/srv/new/run").mode == 0o755
    assert files.read_bytes(f"/srv/new/{odd}") == b""
    assert [(entry.path, entry.type) for entry in files.list("/srv/new")] == [
        ("a", "directory"), ("run", "file"), (odd, "file")]
    assert files.exists("/srv/new/a")
    files.remove("/srv/new", recursive=True)
    assert not files.exists("/srv/new")


def test_a_folder_comes_back_as_it_went(vm, tmp_path):
    def describe(top):
        return subprocess.check_output("find . -printf '%p %M %n %l\n' -type f -printf '%T@\n' "
                                       "-exec md5sum {} ';' | sort", shell=True, cwd=top)

    (tmp_path / "up/deep").mkdir(parents=True)
    (tmp_path / "up/deep/data").write_bytes(random.Random(2).randbytes(MIB))
    (tmp_path / "up/soft").symlink_to("deep/data")
    (tmp_path / "up/hard").hardlink_to(tmp_path / "up/deep/data")

    vm.files.upload(tmp_path / "up", "/srv/tree")
    vm.files.download("/srv/tree", tmp_path / "down")

    assert describe(tmp_path / "down") == describe(tmp_path / "up")
    with pytest.raises(FileNotFoundError):
        vm.files.upload(tmp_path / "missing", "/srv/missing")


def test_a_write_follows_symlinks(sdk, vm):
    vm.exec("mkdir -p /links/a; cd /links; echo old > real; chown 5:6 real; ln -s ../real a/up;"
            " ln -s /links/a/up link; ln -s ../new/file a/dangling; ln -s loop loop;"
            " ln -s /dev/null null")

    vm.files.write("/links/link", "one ")
    vm.files.write("/links/a/dangling", "two ")
    for name, reason in ("loop", "no end"), ("null", "no regular file"):
        with pytest.raises(sdk.InvalidArgumentError, match=reason):
            vm.files.write(f"/links/{name}", "")

    assert vm.exec("cd /links; cat real new/file; stat -c %u:%g real; find -type l | wc -l;"
                   " rm -r /links").stdout.split() == ["one", "two", "5:6", "5"]


def test_copies_keep_owners_holes_and_attributes(sdk, shared_home, vm, tmp_path):
    guest = Vm(shared_home, vm.name)
    vm.files.write("/srv/made/note", "one", chown="5:6")
    for name, value in PRIVILEGES.items():
        set_guest_attribute(guest, "/srv/made/note", name, value)
    make_sparse_tree(tmp_path / "up")

    with pytest.warns(sdk.AttributesNotKeptWarning, match="not kept: 3; "):
        vm.files.download("/srv/made/note", tmp_path / "note")
    vm.files.write("/srv/made/note", "two")
    vm.files.upload(tmp_path / "up", "/srv/made/tree", chown="5:6")
    vm.files.download("/srv/made/tree", tmp_path / "down")

    assert set(vm.exec("find /srv/made -printf '%U:%G '").stdout.split()) == {"5:6"}
    assert [name for name in PRIVILEGES if not guest_attribute(guest, "/srv/made/note", name)] == [
        "security.capability"]
    assert not PRIVILEGES.keys() & set(os.listxattr(tmp_path / "note"))
    check_sparse_tree(tmp_path / "down")
    vm.files.remove("/srv/made", recursive=True)


def test_closing_a_stream_delivers_what_was_written(sdk, shared_home, fork):
    data = random.Random(4).randbytes(MIB)
    guest = Vm(shared_home, fork.name)
    # It talks all the time and never closes, so neither its end nor silence can be waited for.
    serve(guest, "trap '' PIPE; while echo; do sleep 0.1; done &\n"
                 "cat > /root/part; mv /root/part /root/got; exec sleep 1000")

    def received():
        wait_for(lambda: fork.files.exists("/root/got"))
        content = fork.files.read_bytes("/root/got")
        fork.files.remove("/root/got")
        return content

    async def send_beside_a_reader():
        async with sdk.aio.Client(home=shared_home.home) as client:
            connection = await (await client.get_vm(fork.id)).connect(PORT)

            async def read_all():
                async for _ in connection:
                    pass

            reader = asyncio.create_task(read_all())
            await connection.write(data)
            await connection.close()
            await asyncio.gather(reader, return_exceptions=True)

    with fork.connect(PORT) as connection:
        connection.write(data)
    assert received() == data

    asyncio.run(send_beside_a_reader())
    assert received() == data

    process = fork.spawn(f"head -c {len(data) + 1} > /root/part; mv /root/part /root/got",
                         stdin=True)
    for piece in data, b"!":
        with process.attach() as attachment:
            attachment.write(piece)
    assert received() == data + b"!"

    fork.exec("systemctl stop serial-getty@ttyS0; stty -F /dev/ttyS0 raw -echo")
    fork.spawn("exec < /dev/ttyS0; stty raw -echo; touch /root/open; head -c 2000 > /root/part;"
               "mv /root/part /root/got")
    wait_for(lambda: fork.files.exists("/root/open"))
    with fork.console(follow=True) as console:
        for _ in range(2000):
            console.write("k")
    assert received() == b"k" * 2000


def test_ports_and_the_console_are_reached(shared_home, vm):
    serve(Vm(shared_home, vm.name), "tr a-z A-Z")

    with vm.connect(PORT) as connection:
        connection.write("through")
        connection.write_eof()
        assert b"".join(connection) == b"THROUGH"
    assert ask(vm.forward(PORT, unix_socket=True), b"beside") == b"BESIDE"
    vm.remove_forward(PORT)
    assert vm.refresh().forwards == []

    with vm.console(follow=True) as console:
        vm.exec("echo § > /dev/console")
        assert any(b"\xa7" in data for data in console)
    assert "§".encode() in b"".join(vm.console())


def test_settings_reach_the_engine(sdk, client, vm):
    client.secrets.set("KEY", "value")
    with vm.fork(name="set", labels={"role": "a"}, allow="a.test", secrets="KEY@a.test", pcap=True,
                 idle_suspend="1h30m", delete_after=86400, keep_last=3) as [fork]:
        fork.set_timers(keep_last="off", keep_for="2d")
        fork.change_policy(allow=["b.test"], revoke=["KEY@a.test", "a.test"])
        client.save_capture(fork, capture := io.BytesIO())

        assert fork.info.policy == sdk.types.Policy(allow=["b.test"], pcap=True)
        assert fork.info.schedule == sdk.types.Schedule(
            idle_suspend_ms=5_400_000, delete_after_ms=86_400_000, keep_for_ms=172_800_000)
        assert fork.info.delete_unix_ms > fork.info.created_unix_ms
        assert capture.getvalue()[:4] == bytes.fromhex("d4c3b2a1")
        assert client.list_vms(labels={"suite": "python", "role": "a"}) == [fork]
        with fork.fork(idle_suspend="off") as [child]:
            assert child.info.schedule == sdk.types.Schedule()
            with client.events(child) as events:
                child.stop(force=True)
                assert any(e.lifecycle and e.lifecycle.action == "stopped" for e in events)
    assert client.audit("set")[-1].lifecycle.action == "removed"
    assert "KEY" in client.secrets.list()
    client.secrets.remove("KEY")


def test_branches_are_raced_compared_and_undone(client, vm, fork):
    fork.exec("echo bad > /opt/note", checkpoint=True)
    blamed = fork.bisect("test ! -e /opt/note").last_pass
    race = fork.explore(["false", "echo good > /opt/note"], promote=True)

    assert blamed.command == "echo bad > /opt/note"
    assert [(b.number, b.status, b.exit_status) for b in race.branches] == [
        (2, "passed", 0), (1, "failed", 1)]
    assert [(f.path, f.change) for f in client.diff(vm, fork, "/opt").files] == [
        ("/opt/note", "added")]
    assert b"+good\n" in client.patch(vm, fork, "/opt")
    fork.undo()
    assert fork.files.read("/opt/note") == "bad\n"


def test_a_snapshot_travels_in_a_bundle(sdk, client, vm, tmp_path):
    older = vm.snapshot()
    vm.files.write("/root/note", "carried")
    newer = vm.snapshot("newer")

    bundle = client.export_bundle(newer, tmp_path / "bundle", base=older)
    newer.remove()
    again = client.import_bundle(tmp_path / "bundle", name="again", expect=bundle.root_hash)

    assert again == client.get_snapshot("again") and again in client.list_snapshots()
    assert again.files.read("/root/note") == "carried"
    assert os.listdir(tmp_path) == ["bundle"]
    with pytest.raises(sdk.DataLossError):
        client.verify_bundle(io.BytesIO((tmp_path / "bundle").read_bytes()[:-1]))


def test_the_local_engine_is_started_when_needed(sdk, monkeypatch):
    with disposable_home() as tine, sdk.Client(home=tine.home) as client:
        with pytest.raises(sdk.UnavailableError, match="no engine is running"):
            client.engine.status()
        monkeypatch.setenv("PATH", tine.script_environment()["PATH"])

        first = client.engine.start().pid
        client.engine.stop()

        assert client.list_images() == []
        assert client.engine.status().pid == tine.engine_pid() != first
        assert client.engine.fsck().clean
        assert client.engine.gc().removed_snapshots == client.engine.df().entries == []
        assert client.engine.compact().store_allocated_bytes > 0


def test_a_remote_engine_is_reached_through_the_environment(sdk, monkeypatch):
    with disposable_home() as tine:
        host = Host(tine)
        for name, value in host.client(host.token("full")).environment.items():
            monkeypatch.setenv(name, value)
        with sdk.Client() as full, \
                sdk.Client(token=full.tokens.create("reader", read_only=True).token) as reader:
            assert reader.engine.status().listen_address == host.address
            with pytest.raises(sdk.PermissionDeniedError):
                reader.create()
            full.tokens.remove("reader")
            with pytest.raises(sdk.UnauthenticatedError):
                reader.list_vms()
            assert [token.name for token in full.tokens.list()] == ["full"]
