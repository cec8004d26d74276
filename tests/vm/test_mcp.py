"""`tine mcp`, with the official client, and by hand where that would not send a message."""
import base64
import contextlib
import json
import re

import pytest

import guides
from harness import COMMAND_TIMEOUT_S, Vm, wait_for
from mcp_client import ProtocolError, running_agent

STATELESS = "2026-07-28"
REVISION = "io.modelcontextprotocol/protocolVersion"
NOTICE = re.compile(r"\[\d+ bytes .*: call read_output with id (\d+) and offset (\d+)\]")
# Nothing is ever sent to these.
OPEN, REVOKED = "host.tine.internal:1", "host.tine.internal:2"


@pytest.fixture(scope="module")
def client(shared_home, tmp_path_factory):
    with running_agent(shared_home, tmp_path_factory.mktemp("mcp")) as client:
        yield client


@pytest.fixture(scope="module")
def dev(shared_home):
    """A VM that is given to the agent. The module shares it."""
    yield shared_home.create("--name", "dev")
    shared_home.clear()
    assert shared_home.qemu_pids() == []


@pytest.fixture
def agent(client, dev):
    client.connect(dev)
    yield client
    dev.tine.run("rm", "--force", "--snapshots", "--label", "made-by=mcp")


def test_the_lines_in_the_manual_give_a_client_the_tools_in_the_manual(client):
    [settings] = [json.loads(block.text)["mcpServers"]["tine"]
                  for block in guides.blocks("docs/mcp.md") if block.language == "json"]
    assert [settings["command"], settings["args"][0]] == ["tine", "mcp"]
    rows = re.findall(r"^\| `([a-z_]+)` \| (.*?) ?\|", (guides.CHECKOUT / "docs/mcp.md")
                      .read_text().partition("## The tools")[2].partition("\n## ")[0], re.MULTILINE)
    documented = {name: re.findall(r"`(\w+)`", arguments) for name, arguments in rows}

    for mode, revision in ("legacy", "2025-11-25"), ("auto", STATELESS):
        session = client.connect(*settings["args"][1:], mode=mode)
        tools = client.step("tools")["tools"]

        assert (session["server"]["name"], session["revision"]) == ("tine", revision)
        assert "snapshot" in session["instructions"]
        assert {tool["name"]: list(tool["inputSchema"]["properties"])
                for tool in tools} == documented
        assert {tool["name"] for tool in tools if tool["annotations"]["readOnlyHint"]} == {
            "list", "read_file", "diff", "screenshot", "read_output"}
        assert client("list") == "images: base, build, browser"
        with pytest.raises(ProtocolError, match="-32602 .*no tool named 'policy'"):
            client("policy")


def test_an_agent_branches_compares_and_goes_back(agent, dev):
    assert agent("create", name="work") == "vm work: running, image base, no network"
    agent("write_file", vm="work", path="/src/note", content="one\n")
    agent.output("work", "sleep 1000 > /dev/null 2>&1 &")
    assert agent("snapshot", vm="work", name="start") == "snapshot start: of work"

    forks = agent("fork", source="start", count=2, name="try")
    agent.output("try-1", "echo two > note; pgrep -x sleep", directory="/src")

    assert re.findall(r"vm (\S+): running", forks) == ["try-1", "try-2"]
    assert agent("read_file", vm="try-2", path="/src/note") == "one\n"
    agent("remove", name="try-2")
    changes = {"before": "start", "after": "try-1", "paths": ["/src"]}
    assert agent("diff", **changes).startswith("changed  file     /src/note\n")
    assert agent("diff", **changes, patch=True).endswith("-one\n+two\n")

    agent("rollback", vm="try-1", snapshot="start")

    assert agent("read_file", vm="try-1", path="/src/note") == "one\n"
    agent("remove", name="start")
    assert dev.tine.names("--label", "made-by=mcp") == ["work", "try-1"]
    assert "9222" in agent.refused("screenshot", vm="work")


def test_the_winner_of_a_race_is_promoted_and_what_is_kept_is_in_reach(agent):
    report = agent("explore", source="dev", tries=["echo lost; false", "echo 7 | tee /score"],
                   score="cat /score", keep=1, promote=True)

    kept, replaced = re.findall(r"snapshot ([\w-]+)", report)
    assert re.match(r"\[try 2: passed in .* s, score 7, kept as snapshot .*\]7\n", report)
    assert re.search(r"\[try 1: failed in .*\]lost\n", report)
    assert agent("read_file", vm="dev", path="/score") == "7\n"
    assert f"snapshot {replaced}:" in agent("list")
    assert "the user's undo" in agent.refused("remove", name=replaced)
    assert agent("remove", name=kept) == f"removed {kept}"


def test_a_command_reports_its_output_and_how_it_ended(agent):
    def run(command, **arguments):
        return agent.texts("exec", vm="dev", command=command, **arguments)

    assert run("id -un >&2; exit 3", user="nobody", directory="/") == [
        "nobody\n", "[exit status 3]"]
    assert run(r"printf 'a\0\377\037\042é'") == ['a\ufffd\ufffd\x1f"é', "[exit status 0]"]
    assert run("sleep 1000", timeout_s=1) == ["[killed: its timeout of 1 s passed]"]


def test_a_write_follows_symlinks_and_belongs_to_its_user(agent, dev):
    dev.exec("mkdir -p /links/a; cd /links; echo old > real; chown 5:6 real; ln -s ../real a/up;"
             " ln -s /links/a/up link; ln -s new/file dangling; ln -s loop loop;"
             " ln -s /dev/null null")

    agent("write_file", vm="dev", path="/links/link", content="one ")
    agent("write_file", vm="dev", path="/links/dangling", content="two", user="nobody")

    assert dev.output("cd /links; cat real new/file") == "one two"
    assert dev.output("cd /links; stat -c %u . real new new/file").split() == [
        "0", "5", "65534", "65534"]
    for name, reason in ("loop", "no end"), ("null", "not a regular file"):
        assert reason in agent.refused("write_file", vm="dev", path=f"/links/{name}", content="")
    assert dev.output("find /links -type l | wc -l; rm -r /links") == "5"


def test_files_arrive_whole_or_not_at_all(agent, dev):
    def write(path, content, **arguments):
        return agent("write_file", vm="dev", path=path, content=content, **arguments)

    text = "".join(map(chr, range(1, 128))) + "é😀\\u0000"
    binary = base64.b64encode(bytes(range(256))).decode()
    write("/files/text", "x" * 600_000)
    assert dev.output("wc -c < /files/text; chown 5:6 /files/text; chmod 4750 /files/text;"
                      " ln -s text /files/link; truncate -s 17M /files/huge;"
                      " mkfifo /run/fifo") == "600000"
    write("/files/text", text)
    assert dev.output("stat -c %u:%g /files/text") == "5:6"
    write("/files/a/b", binary, base64=True)
    write("/bin/empty", "")

    for arguments, reason in [
        ({"path": "/files/text", "content": "half\0half"}, "U+0000"),
        ({"path": "/files/text", "content": "not base64!", "base64": True}, "not base64"),
        ({"path": "/files", "content": ""}, "not a regular file"),
        ({"path": "text", "content": ""}, "not absolute"),
    ]:
        assert reason in agent.refused("write_file", vm="dev", **arguments)
    for path, reason in [("/files/a/b", "base64"), ("/files/huge", "16 MiB"),
                         ("/run/fifo", "neither"), (__file__, "No such file")]:
        assert reason in agent.refused("read_file", vm="dev", path=path)
    assert agent("read_file", vm="dev", path="/files/link") == text
    assert agent("read_file", vm="dev", path="/files/a/b", base64=True) == binary
    assert agent("read_file", vm="dev", path="/bin/empty") == "[an empty file]"
    assert agent("read_file", vm="dev", path="/proc/sys/kernel/ostype") == "Linux\n"
    assert agent("read_file", vm="dev", path="/files").splitlines() == [
        "[a folder]", "a/", f"huge  ({17 << 20} bytes)", "link -> text",
        f"text  ({len(text.encode())} bytes)"]
    assert dev.output("stat -c %a /files/text; rm /files/huge") == "750"


def test_long_output_is_cut_and_the_rest_can_be_read(agent):
    whole = "".join(f"{number}€\n" for number in range(1, 15001))

    start, *notice, end, status = agent.texts("exec", vm="dev", command="seq 15000 | sed s/$/€/")

    assert len((start + end).encode()) < 33_000 and whole.endswith(end)
    assert status == "[exit status 0]"
    read = start
    while notice:
        number, offset = map(int, NOTICE.fullmatch(*notice).groups())
        page, *notice = agent.texts("read_output", id=number, offset=offset)
        read += page
    assert read == whole
    assert "no output 9" in agent.refused("read_output", id=9)


def test_a_long_call_holds_up_no_other_and_ends_when_it_is_cancelled(agent, dev):
    dev.exec("mkfifo /run/gate")
    agent.step("start", "exec", {"vm": "dev", "command": "cat /run/gate"})
    agent.step("start", "exec", {"vm": "dev", "command": "exec sleep 4321"})
    wait_for(lambda: dev.succeeds("pgrep -fx 'sleep 4321'"))

    assert agent.step("ping") == {}
    agent.step("cancel")

    wait_for(lambda: not dev.succeeds("pgrep -fx 'sleep 4321'"))
    agent.output("dev", "echo opened > /run/gate")
    assert agent.step("finish")["content"][0]["text"] == "opened\n"


def test_what_was_not_given_is_as_if_it_were_not_there(client, dev):
    tine = dev.tine
    private = tine.snapshot(dev, "--name", "private")
    client.connect()
    client("create", name="own")
    client("snapshot", vm="own", name="own")
    [users_fork] = tine.fork("vm/own", "--name", "users-fork")
    before = tine.inventory()

    for name in "absent", "dev", "vm/dev", dev.inspect()["id"], private, users_fork.name:
        for tool, arguments in [
            ("exec", {"vm": name, "command": "true"}),
            ("read_file", {"vm": name, "path": "/"}),
            ("write_file", {"vm": name, "path": "/x", "content": ""}),
            ("screenshot", {"vm": name}),
            ("snapshot", {"vm": name}),
            ("create", {"image": name}),
            ("fork", {"source": name}),
            ("explore", {"source": name, "tries": ["true"]}),
            ("rollback", {"vm": name, "snapshot": "own"}),
            ("rollback", {"vm": "own", "snapshot": name}),
            ("diff", {"before": name, "after": "vm/own"}),
            ("diff", {"before": "vm/own", "after": name}),
            ("remove", {"name": name}),
        ]:
            assert re.match(f"you have no .* named '{name}';", client.refused(tool, **arguments))

    assert "you have no" in client.refused("remove", name="image/base")
    assert "both a VM and a snapshot" in client.refused("remove", name="own")
    assert re.findall(r"^(\w+ \S+):", client("list"), re.MULTILINE) == ["vm own", "snapshot own"]
    assert tine.inventory() == before

    client.connect(users_fork, private)

    assert "only the user removes it" in client.refused("remove", name=private)
    assert "only the user removes it" in client.refused("remove", name=users_fork.name)
    tine.run("rm", "--force", users_fork, "vm/own", "snapshot/own")
    tine.run("fork", private, "--name", users_fork)
    assert "you have no VM" in client.refused("exec", vm=users_fork.name, command="true")
    tine.run("rm", "--force", users_fork, private)


def test_no_tool_widens_the_network_even_by_a_snapshot_from_before(agent, dev):
    tine = dev.tine
    agent.connect("--allow", OPEN, "--keep-last", 3)
    assert agent("create", name="own").endswith(f"may reach {OPEN}")
    assert Vm(tine, "own").inspect()["schedule"]["keep_last"] == 3
    assert "'allow' is not an argument" in agent.refused("fork", source="own", allow=["public"])
    tine.run("policy", "own", "--allow", REVOKED)
    agent("snapshot", vm="own", name="wide")
    assert REVOKED in agent("fork", source="wide", name="early")
    agent("remove", name="early")
    tine.run("policy", "own", "--revoke", REVOKED)

    agent("rollback", vm="own", snapshot="wide")
    assert tine.json("policy", "own")["allow"] == [OPEN]
    agent("remove", name="own")
    agent("fork", source="wide", name="late")
    [kept] = re.findall(r"snapshot ([\w-]+)", agent("explore", source="wide", tries=[":"], keep=1))

    assert tine.json("policy", "late")["allow"] == [OPEN]
    assert tine.json("inspect", kept)["policy"]["allow"] == [OPEN]


def test_a_label_carries_what_was_made_over_a_restart_of_server_or_engine(agent, dev):
    agent.connect(dev, "--label", "agent=ada")
    agent("snapshot", vm="dev", name="lasting")

    agent.connect("--label", "agent=other")
    assert "lasting" not in agent("list")
    agent.connect("--label", "agent=ada")
    assert agent("list").startswith("snapshot lasting: of dev\n")
    dev.tine.run("engine", "stop")

    assert agent("remove", name="lasting") == "removed lasting"


@contextlib.contextmanager
def by_hand(tine, *arguments):
    """Yields a function that sends lines, and returns the next answer. No more may come."""
    with tine.spawn("mcp", *arguments) as server:
        def send(*lines):
            for line in lines:
                if not isinstance(line, bytes):
                    line = json.dumps({"jsonrpc": "2.0"} | line).encode()
                server.stdin.write(line + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())
        yield send
        server.stdin.close()
        assert (server.stdout.read(), server.stderr.read()) == (b"", b"")
        assert server.wait(COMMAND_TIMEOUT_S) == 0


def call(number, tool, **arguments):
    return {"id": number, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def test_a_wrong_message_gets_its_error_and_the_server_goes_on(shared_home):
    with by_hand(shared_home) as send:
        for message, code, number in [
            (b"{", -32700, None),
            (b'"\xff"', -32700, None),
            (b"[" * 100_000, -32700, None),
            (b"[]", -32600, None),
            (b" " * (17 << 20), -32600, None),
            ({"id": None, "method": "ping"}, -32600, None),
            ({"id": 1}, -32600, 1),
            ({"id": "\x1f", "method": "ping", "jsonrpc": "1.0"}, -32600, "\x1f"),
            ({"id": 0, "method": "resources/list"}, -32601, 0),
            ({"id": 2, "method": "ping", "params": 5}, -32602, 2),
            ({"id": 3, "method": "initialize"}, -32602, 3),
            ({"id": 4, "method": "tools/call", "params": {"name": "list", "arguments": []}},
             -32602, 4),
            ({"id": 5, "method": "tools/list", "params": {"_meta": {REVISION: STATELESS}}},
             -32602, 5),
        ]:
            answer = send(message)
            assert (answer["error"]["code"], answer.get("id")) == (code, number)

        future = send({"id": 1, "method": "tools/list", "params": {"_meta": {REVISION: "2099"}}})
        assert future["error"]["data"] == {"supported": [STATELESS], "requested": "2099"}
        for wanted, agreed in ("2024-11-05", "2024-11-05"), ("1999", "2025-11-25"):
            answer = send({"id": 1, "method": "initialize", "params": {"protocolVersion": wanted}})
            assert answer["result"]["protocolVersion"] == agreed
        for arguments, reason in [({}, "'source' is missing"), ({"source": 1}, "must be a string"),
                                  ({"source": "a", "count": 1.5}, "integer from 1 to 64")]:
            result = send(call(1, "fork", **arguments))["result"]
            assert result["isError"] and reason in result["content"][0]["text"]
        unanswered = [b"", {"method": "notifications/unknown"}, {"id": 8, "result": {}},
                      {"method": "notifications/cancelled", "params": {"requestId": 8}}]
        assert send(*unanswered, {"id": 9, "method": "ping"}) == {
            "jsonrpc": "2.0", "id": 9, "result": {}}

    assert "named 'absent'" in shared_home.refuses("mcp", "absent")


def test_a_call_that_is_cancelled_or_hung_up_on_is_killed_and_never_answered(dev):
    def count():
        return dev.exec("pgrep -cfx 'sleep 1234'", status=None).stdout.strip()

    first, second = (call(n, "exec", vm="dev", command="exec sleep 1234") for n in (1, "1"))
    with by_hand(dev.tine, dev) as send:
        assert "under way" in send(first, second, first)["error"]["message"]
        wait_for(lambda: count() == "2")

        cancel = {"method": "notifications/cancelled", "params": {"requestId": 1}}
        assert send(cancel, {"id": 2, "method": "ping"})["id"] == 2

        wait_for(lambda: count() == "1")
    wait_for(lambda: count() == "0")
