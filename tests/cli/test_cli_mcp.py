"""mcp: the JSON that clients send, and an installation in which no engine is running yet."""
import json
import shutil
import sys

import pytest

import scripted_engine
from scripted_engine import BUILD


def call(tool, **arguments):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": tool, "arguments": arguments}}


@pytest.fixture
def send(tine, engine):
    """Sends a message to a server that was given the VM `dev`, and returns the answer."""
    vm = {"id": "1", "name": "dev"}
    engine["Vms.Inspect"] = {"vm": vm}
    engine["Vms.List"] = {"vms": [vm]}
    engine["Processes.Exec"] = lambda requests, context: [
        {"output": {"data": next(requests).start.command[-1].encode()}}]
    server = tine.start("mcp", "dev")

    def exchange(message):
        server.stdin.write(json.dumps(message).encode() + b"\n")
        server.stdin.flush()
        return json.loads(server.stdout.readline())
    yield exchange
    assert server.communicate() == (b"", b"")


@pytest.mark.parametrize("sent, received", [
    ("é😀\x1f\u2028", "é😀\x1f\u2028"),
    ("cut \ud83d", "cut \ufffd"),
    ("\ude00\ud83d😀", "\ufffd\ufffd😀"),
    ("\\ud83d \\u0000", "\\ud83d \\u0000"),
    pytest.param('"' + "[{," * 50_000, '"' + "[{," * 50_000, id="punctuation"),
])
def test_text_arrives_as_sent_but_for_half_a_surrogate_pair(send, engine, sent, received):
    result = send(call("exec", vm="dev", command=sent))["result"]

    assert engine.requests["Processes.Exec"][0].start.command[-1] == received
    assert result["content"][0]["text"].startswith(received[:100])


@pytest.mark.parametrize("message", [call("exec", vm="dev", command="rm -r /\0tmp"),
                                     call("explore", source="dev", tries=["a", "b\0c"])])
def test_an_argument_with_a_nul_is_refused_and_not_cut_short(send, message):
    result = send(message)["result"]

    assert result["isError"] and "U+0000" in result["content"][0]["text"]


def test_a_message_with_too_many_values_is_refused(send):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}

    assert send(ping | {"params": {"a": [0] * 200_000}})["error"]["code"] == -32700
    assert send(ping | {"params": {"a": [0] * 50_000}})["result"] == {}


@pytest.mark.parametrize("request_id", [0, 2**63 - 1, "", "1", "a\0b"])
def test_an_id_comes_back_unchanged(send, request_id):
    assert send({"jsonrpc": "2.0", "id": request_id, "method": "ping"})["id"] == request_id


def test_an_installed_server_starts_the_engine(tine, home, tmp_path):
    options = {option["name"]: option["value"] for option in
               json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())}
    programs, helpers = tmp_path / options["bindir"], tmp_path / options["libexecdir"] / "tine"
    programs.mkdir()
    helpers.mkdir(parents=True)
    tine.program = shutil.copy(BUILD / "tine", programs)
    shutil.copy(BUILD / "tine-mcp", helpers)
    tined = programs / "tined"
    tined.write_text(f'#!/bin/sh\nexec {sys.executable} {scripted_engine.__file__} "$@"\n')
    tined.chmod(0o755)

    tine("mcp", "dev", status=1)  # the stand-in for tined knows no VMs

    assert tine.json("engine", "status")["home"] == str(home)
    tine("engine", "stop")
