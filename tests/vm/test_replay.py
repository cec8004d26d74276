"""record and replay. $TINE_TEST_REPLAYS is how often the example replays, by default 3."""
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import types

import pytest

from faults import Faults
from harness import CHECKOUT, COMMAND_TIMEOUT_S, Tine, Vm, kill, wait_for

EXAMPLE = CHECKOUT / "docs/examples/replay"
REPLAYS = int(os.environ.get("TINE_TEST_REPLAYS", 3))
GUEST_MAC = bytes.fromhex("52540074696e")


@pytest.fixture(scope="module")
def example(shared_home, tmp_path_factory):
    """The example, once it has run. The shared home has its VM `web` and recording `race`."""
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("replay") / "example")
    faults = Faults(folder / "faults")
    away = Tine(folder / "empty-home", **faults.environment)
    try:
        subprocess.run(["./replay.sh"], cwd=folder, check=True, timeout=COMMAND_TIMEOUT_S,
                       env=shared_home.script_environment() | {"REPLAYS": str(REPLAYS)})
        yield types.SimpleNamespace(
            folder=folder, tine=shared_home, web=Vm(shared_home, "web"), away=away, faults=faults,
            output=(folder / "recorded.out").read_text())
    finally:
        away.abandon()
        shutil.rmtree(folder)
        for name in shared_home.names("recordings"):
            shared_home.run("rm", f"recording/{name}")
        shared_home.clear()


def leftovers(tine):
    return tine.inventory(), tine.names("recordings")


@contextlib.contextmanager
def debugged(tine, *options):
    """A replay that waits, and a way to send it a packet of GDB's protocol and get the answer."""
    with tine.spawn("replay", "race", "--gdb", 0, *options, text=True) as replay:
        try:
            port = re.search(r"remote 127\.0\.0\.1:(\d+)", replay.stderr.readline())[1]
            with socket.create_connection(("127.0.0.1", port), COMMAND_TIMEOUT_S) as stub:
                def ask(packet):
                    stub.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
                    heard = b""
                    while not (answer := re.search(rb"\+\$([^#]*)#..", heard)):
                        heard += stub.recv(1) or pytest.fail(f"the stub hung up after {heard}")
                    return answer[1].decode()
                yield replay, ask
        finally:
            replay.kill()


def replay_altered(example, alter):
    """Changes the log after the engine has checked it, in a part that QEMU has yet to read."""
    tine = example.away
    before = leftovers(tine)
    with example.faults.armed("rig.load", "wait"):
        replay = tine.spawn("replay", "race", "--json", "--snapshot", "unkept", text=True)
        example.faults.await_fired("rig.load")
        [path] = tine.home.glob("run/tine-*/replay.log")
        log = bytearray(path.read_bytes())
        alter(log)
        with path.open("r+b") as file:
            file.write(log)
    result, errors = replay.communicate(timeout=COMMAND_TIMEOUT_S)
    assert replay.returncode == 1
    assert "the replay of 'race' is not exact" in errors
    assert example.output not in errors
    assert leftovers(tine) == before
    return json.loads(result)


def test_an_imported_run_replays_exactly_with_its_server_gone(example):
    assert (EXAMPLE / "replay.sh").read_text() in (CHECKOUT / "docs/replay.md").read_text()
    assert re.fullmatch(r"(\w+: order \w{8} at [\d.]+: (sold, approval \w{8}|out of stock)\n){2}",
                        example.output)
    assert "approval" in example.output
    replays = [path.read_text() for path in example.folder.glob("replay-*.out")]
    assert replays == [example.output] * REPLAYS
    ordinary = [path.read_text() for path in example.folder.glob("ordinary-*.out")]
    assert len({example.output, *ordinary}) == 3
    requests = (example.folder / "bank.log").read_text().count("GET /")
    assert requests == "".join([example.output, *ordinary]).count("approval")


def test_a_recording_is_listed_and_brings_its_audit_record_but_no_policy(example):
    here, there = (tine.json("inspect", "recording/race") for tine in (example.tine, example.away))
    assert here["outcome"] == there["outcome"]
    assert here["outcome"]["output_bytes"] == len(example.output)
    assert here["command"][:2] == ["sh", "-c"]
    assert "policy" not in there and there["bundle_root_hash"] and not here["bundle_root_hash"]
    assert example.away.names("recordings") == ["race"]
    assert re.search(r"race +recording", example.tine.run("tree", "race").stdout)
    for tine in example.tine, example.away:
        assert re.search(r" race command .*\./shop", tine.run("audit", "race").stdout)
    assert "only the VM" in example.tine.refuses("replay", "web")
    assert "in use" in example.tine.refuses("record", "web", "--name", "race", "true", status=125)


def test_a_debugger_steps_through_a_replay_whose_end_is_then_kept(example):
    tine = example.away
    tine.run("gc")
    with debugged(tine, "--snapshot", "end") as (replay, ask):
        registers = ask("g")
        assert ask("s").startswith("T05")
        assert ask("g") != registers
        for instructions in 100_000, 2_000_000, 5_000_000:
            assert ask("qRcmd," + f"replay_break {instructions}".encode().hex()) == "OK"
            assert ask("c").startswith("T")
        assert ask("c") == "W00"
        assert replay.communicate(timeout=COMMAND_TIMEOUT_S)[0] == example.output
        assert replay.returncode == 0

    vm = tine.create("end")
    assert vm.inspect()["policy"]["allow"] == []
    assert "./shop" in tine.run("proc", "ls", vm).stdout.splitlines()[-2]
    assert vm.output("sleep 0.1; ls") == "shop"
    tine.run("rm", "--force", vm)

    before = leftovers(tine)
    with example.faults.armed("record.commit", "fail"):
        tine.refuses("record", "end", "--", "true", status=125)
    assert leftovers(tine) == before
    tine.run("record", "end", "--name", "sequel", "--", "true")
    with example.faults.armed("replay.commit", "fail"):
        assert "cannot replay" in tine.refuses("replay", "sequel", "--snapshot", "unkept")
        assert example.faults.fired("replay.commit")  # which only an exact replay reaches
    tine.run("rm", "sequel")
    assert leftovers(tine) == before


def test_a_changed_byte_of_memory_is_a_divergence(example):
    with debugged(example.away) as (replay, ask):
        assert ask("Qqemu.PhyMemMode:1") == "OK"
        assert ask("M600,4:74696e65") == "OK"  # the first page, which Linux leaves alone
        assert ask("c") == "W00"
        output, errors = replay.communicate(timeout=COMMAND_TIMEOUT_S)
    assert (output, replay.returncode) == (example.output, 1)
    assert errors.endswith("is not exact: it diverged in: memory\n")


def test_a_replay_executes_what_came_from_the_network(example):
    def forge_approval(log):
        log[log.index(b"approval ")] ^= 1
    result = replay_altered(example, forge_approval)
    assert not result["exact"] and re.match("it (diverged|stalled)", result["divergence"])


def test_a_stall_is_reported(example):
    def await_disk_in_place_of_frame(log):
        log[re.search(b"(?s)\x09\0{7}.." + GUEST_MAC, log).start()] = 8
    result = replay_altered(example, await_disk_in_place_of_frame)
    assert re.match(r"it stalled after \d+ of \d+ instructions", result["divergence"])
    assert result["replayed"] is None


def test_an_interrupted_run_leaves_nothing_and_its_source_runs_on(example):
    tine = example.tine
    before, pid = leftovers(tine), example.web.inspect()["pid"]

    def start_recording():
        record = tine.spawn("record", "web", "--", "sh", "-c", "echo >mark; echo up; exec sleep 1d")
        assert record.stdout.readline() == b"up\n"
        return record

    with start_recording() as record:
        record.send_signal(signal.SIGINT)
    wait_for(lambda: leftovers(tine) == before)
    with debugged(tine):
        pass
    wait_for(lambda: leftovers(tine) == before)

    with start_recording() as record:
        kill(tine.engine_pid())
        assert record.wait() == 125
    wait_for(lambda: tine.qemu_pids() == [pid])  # with no engine to see to it
    assert leftovers(tine) == before
    assert example.web.output("ls") == "shop"


def test_a_vm_with_two_cpus_is_recorded_cold(example):
    tine = example.tine
    example.web.remove_init()
    vm = tine.create(tine.snapshot(example.web), "--cold", "--cpus", 2, "--memory", "256M")
    refusal = tine.refuses("record", vm, "--", "true", status=125)
    assert "create --accel tcg" in refusal and "record --cold" in refusal

    script = ("nproc; echo $WORD >&2; head -c 400K /dev/urandom | tee /root/noise; sync;"
              " dd if=/root/noise iflag=direct bs=64K status=none | md5sum; exit 3")
    recorded = tine.run("record", vm, "--name", "cold", "--cold", "-e", "WORD=aside", "--",
                        "sh", "-c", script, status=3, text=False)
    tine.run("rm", "--force", vm)
    replayed = tine.run("replay", "cold", text=False)

    assert recorded.stdout.startswith(b"1\n") and len(recorded.stdout) > 400 << 10
    assert replayed.stdout == recorded.stdout
    assert replayed.stderr.startswith(b"aside\n")
    tine.run("rm", "cold")
    assert tine.names("recordings") == ["race"]
