"""The audit record, the live stream of events and the packet capture."""
import http.server
import json
import select
import subprocess
import threading

import grpc
import pytest

from harness import AWAIT_GO, MIB, kill, wait_for

HOST = "host.tine.internal"

# Opens the guest's resolver as descriptor 3. A query for LABELS.test is HEAD, LABELS and TAIL.
RESOLVER = r"""
exec 3<>/dev/udp/$(sed -n 's/^nameserver //p' /etc/resolv.conf)/53
HEAD='\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00' TAIL='\x04test\x00\x00\x01\x00\x01'
"""


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    """A server on the host's loopback, as the guest names it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{HOST}:{server.server_port}"
        server.shutdown()


@pytest.fixture
def vm(tine):
    """It may look the host up, so that what it is denied there is a connection."""
    return tine.create("--name", "main", "--allow", f"{HOST}:1")


def watch(tine, vm, *only):
    """Returns once it is watching."""
    watcher = tine.spawn("events", "--json", *only)
    wait_for(lambda: vm.exec("true") and select.select([watcher.stdout], [], [], 0)[0])
    return watcher


def read_until_removed(watcher, vm):
    events = []
    for event in map(json.loads, watcher.stdout):
        events.append(event)
        if (event["vm_name"], event.get("action")) == (vm.name, "removed"):
            break
    watcher.terminate()
    watcher.communicate()
    return events


def select_events(tine, reference, kind, **fields):
    return [event for event in tine.json("audit", reference)
            if event["kind"] == kind and fields.items() <= event.items()]


def lifecycle(tine, reference):
    return [(event["vm_name"], event["action"])
            for event in select_events(tine, reference, "lifecycle")]


def scripts(tine, reference):
    return [(event["vm_name"], event["command"][-1])
            for event in select_events(tine, reference, "command")]


def await_exit(tine, vm, process):
    [event] = wait_for(
        lambda: select_events(tine, vm, "exit", vm_name=vm.name, process_id=int(process)))
    return event


def test_a_record_is_inherited_and_outlasts_its_vm(tine, vm):
    vm.exec(": before")
    snapshot = tine.snapshot(vm)
    vm.exec(": after")
    [child] = tine.fork(snapshot, "--name", "child")
    child.exec(": own")
    tine.run("suspend", child)
    tine.run("resume", child)
    tine.run("policy", child, "--allow", HOST)
    tine.run("stop", "--force", child)
    assert scripts(tine, snapshot) == [("main", ": before")]

    child_id = child.inspect()["id"]
    tine.run("rm", "--force", vm, snapshot, child)

    assert scripts(tine, "main") == [("main", ": before"), ("main", ": after")]
    assert scripts(tine, "child") == [("main", ": before"), ("child", ": own")]
    assert lifecycle(tine, "main") == [
        ("main", action) for action in ("created", "policy_changed", "snapshotted", "removed")]
    assert lifecycle(tine, "child") == lifecycle(tine, "main")[:2] + [
        ("child", action) for action in ("forked", "policy_changed", "suspended", "resumed",
                                         "policy_changed", "stopped", "removed")]

    tine.run("rm", "--force", tine.create("--name", "child"))
    assert scripts(tine, "vm/child") == []
    assert len(scripts(tine, child_id)) == len(scripts(tine, child_id[:12])) == 2
    for unknown in ("nobody", "../audit/" + child_id, "snapshot/child"):
        assert "there is no" in tine.refuses("audit", unknown)


def test_commands_are_recorded_with_their_exits_and_without_values(tine, vm):
    vm.exec("exit 3", "-u", "nobody", "-w", "/tmp", "-e", "TOKEN=hunter2", status=3)
    tine.run("exec", vm, "-u", "no-such-user", "--", "true", status=125)
    sleeper = vm.detach("sleep infinity")
    tine.run("proc", "kill", vm, sleeper)
    assert await_exit(tine, vm, sleeper)["signal"] > 0

    commands, exits = (select_events(tine, vm, kind) for kind in ("command", "exit"))
    assert {"command": ["bash", "-c", "exit 3"], "user": "nobody", "directory": "/tmp",
            "environment_names": ["TOKEN"], "detached": False}.items() <= commands[0].items()
    assert [event["command_unix_us"] for event in exits] == [c["unix_us"] for c in commands]
    assert [event["status"] for event in exits[:2]] == [3, -1]
    assert "no-such-user" in exits[1]["error"]
    assert select_events(tine, vm, "signal", process_id=int(sleeper))
    assert "main command bash -c 'exit 3'; as nobody; in /tmp" in tine.run("audit", vm).stdout
    assert not any(b"hunter2" in path.read_bytes() for path in tine.home.glob("audit/*"))


def test_exits_are_recorded_after_fork_resume_restart_and_rollback(tine, vm):
    process = vm.detach(f"{AWAIT_GO}; exit 7")
    snapshot = tine.snapshot(vm)
    [child] = tine.fork(snapshot)
    child.exec("touch /run/go")
    assert await_exit(tine, child, process)["status"] == 7

    tine.run("suspend", vm)
    tine.run("resume", vm)
    kill(tine.engine_pid())
    vm.exec("touch /run/go")
    assert await_exit(tine, vm, process)["status"] == 7

    tine.run("rollback", vm, snapshot, "--discard")
    vm.exec("touch /run/go")
    wait_for(lambda: len(select_events(tine, vm, "exit", status=7)) == 2)
    assert ("main", "rolled_back") in lifecycle(tine, vm)


@pytest.mark.suite("slow")
def test_a_reboot_is_recorded_and_ends_commands(tine, vm):
    process = vm.detach("sleep infinity")
    before = lifecycle(tine, vm)
    vm.exec("echo b > /proc/sysrq-trigger", status=None)
    assert await_exit(tine, vm, process)["error"] == "the guest no longer has it"
    wait_for(lambda: lifecycle(tine, vm) == before + [("main", "rebooted")])


def test_transfers_and_other_changes_to_files_are_recorded(tine, vm, api, tmp_path):
    (tmp_path / "in").write_bytes(bytes(300_000))
    tine.run("cp", tmp_path / "in", "main:/root/a")
    api.files.MakeDirectory(api.MakeDirectoryRequest(vm="main", path=b"/root/d"))
    api.files.Move(api.MoveRequest(vm="main", source=b"/root/a", destination=b"/root/d/a"))
    tine.run("cp", "main:/root/d/a", tmp_path / "out")
    api.files.Remove(api.RemoveFileRequest(vm="main", path=b"/root/d", recursive=True))
    with pytest.raises(grpc.RpcError):
        list(api.files.Download(api.DownloadRequest(vm="main", path=b"/root/d/a")))

    assert [(event["action"], event["path"], event["size_bytes"], bool(event["error"]))
            for event in select_events(tine, vm, "file")] == [
        ("upload", "/root/a", 300_000, False),
        ("make_directory", "/root/d", 0, False),
        ("move", "/root/a", 0, False),
        ("download", "/root/d/a", 300_000, False),
        ("remove", "/root/d", 0, False),
        ("download", "/root/d/a", 0, True),
    ]


def test_a_denial_names_the_rule_that_then_allows_it(tine, vm, site):
    result = vm.exec(f"curl -s http://{site}/; echo own >&2; exit 9", status=9)
    assert result.stderr == (
        f"own\ntine: denied {site}; allow it with 'tine policy main --allow {site}'\n")
    assert f"denied {site}" in vm.exec(f"curl -s http://{site}/; true").stderr
    assert vm.exec("exit 1", status=1).stderr == ""
    many = vm.exec("for n in 1 2 3 4 5; do curl -s http://n$n.test/; done", status=None)
    assert many.stderr.count("\n") == 3 and "--allow n5.test" in many.stderr

    tine.run("policy", vm, "--allow", site)
    vm.exec(f"curl -sf http://{site}/")

    assert [event["verdict"] for event in select_events(tine, vm, "connection", rule=site)] == [
        "denied", "denied", "allowed"]
    assert select_events(tine, vm, "lookup", name="n1.test", verdict="denied", rule="n1.test")
    assert select_events(tine, vm, "lookup", name=HOST, verdict="allowed")
    assert f"denied; needs --allow {site}\n" in tine.run("audit", vm).stdout


def test_the_use_of_a_secret_is_recorded_without_its_value(tine, site):
    tine.run("secret", "set", "AUDITED", input="hunter2")
    vm = tine.create("--allow", site, "--secret", f"AUDITED@{site}")
    vm.exec(f'curl -sf -H "Authorization: Bearer $AUDITED" http://{site}/')
    assert select_events(tine, vm, "secret", name="AUDITED", host=HOST)
    assert not any(b"hunter2" in path.read_bytes() for path in tine.home.glob("audit/*"))
    tine.run("rm", "--force", vm)
    tine.run("secret", "rm", "AUDITED")


def test_repeats_collapse(tine, vm, site):
    vm.exec(f"curl -s 'http://{site}/[1-50]'", status=None)
    events = select_events(tine, vm, "connection", verdict="denied")
    assert sum(event["repeats"] or 1 for event in events) == 50 and len(events) < 10


@pytest.mark.suite("slow")
def test_a_flood_is_bounded_and_hides_nothing_later(tine, vm):
    watcher = watch(tine, vm, vm)
    vm.exec(RESOLVER + r"""
        printf -v pad '\x3f%063d' 0 0 0
        for n in {1..8000}; do printf "$HEAD\x20%032d%s$TAIL" $n "$pad" >&3; done""")
    vm.exec("curl -s http://later.test/", status=6)
    size_bytes = (tine.home / f"audit/{vm.inspect()['id']}.trail").stat().st_size
    tine.run("rm", "--force", vm)

    assert size_bytes < 1.1 * MIB
    assert select_events(tine, vm, "gap", cause="over_limit", subject="denied look-ups")
    assert select_events(tine, vm, "lookup", name="later.test", verdict="denied")
    assert any(event.get("cause") == "missed" for event in read_until_removed(watcher, vm))


def test_a_guests_text_stays_text(tine, vm):
    vm.exec(RESOLVER + r"""
        printf "$HEAD\x10a\nforged \e[2J\xff\xc2\x9b$TAIL" > /run/query
        cat /run/query >&3; head -c 1 <&3 > /dev/null""")
    forger = vm.detach("true # \n\x1b[2J\u202e\u2028")
    await_exit(tine, vm, forger)

    events = tine.json("audit", vm)
    assert any("forged" in event["name"] for event in events if event["kind"] == "lookup")
    for options, extra_lines in (((), 0), (("--json",), 2)):
        lines = tine.run("audit", vm, *options, text=False).stdout.decode().split("\n")[:-1]
        assert len(lines) == len(events) + extra_lines
        assert all(line.isprintable() for line in lines)


def test_events_stream_as_they_happen(tine, vm, site):
    other = tine.create()
    watchers = [watch(tine, vm), watch(tine, vm, vm)]
    tine.run("rm", "--force", other)
    vm.exec(f"curl -s http://{site}/", status=None)
    tine.run("rm", "--force", vm)

    for watcher, names in zip(watchers, ({vm.name, other.name}, {vm.name})):
        events = read_until_removed(watcher, vm)
        assert {event["vm_name"] for event in events} == names
        assert any((e.get("verdict"), e.get("rule")) == ("denied", site) for e in events)
    assert "there is no VM" in tine.refuses("events", vm)


def test_tshark_opens_the_capture(tine, vm, site, tmp_path):
    capture = tmp_path / "main.pcap"
    assert "--pcap" in tine.refuses("audit", vm, "--pcap", capture)
    assert not capture.exists()

    tine.run("policy", vm, "--allow", site, "--pcap")
    vm.exec(f"curl -sf http://{site}/captured")
    tine.run("rm", "--force", vm)
    tine.run("audit", vm, "--pcap", capture)

    fields = subprocess.check_output(
        ["tshark", "-n", "-r", capture, "-Y", "http", "-T", "fields", "-e", "http.request.uri",
         "-e", "http.response.code"], text=True)
    assert set(fields.split()) == {"/captured", "204"}  # newer ones give a response its URI too
