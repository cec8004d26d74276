"""record and replay. $TINE_TEST_REPLAYS is how often the guide replays its run, by default 3."""
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import types

import pytest

import guides
from faults import Faults
from harness import CHECKOUT, COMMAND_TIMEOUT_S, Tine, Vm, kill, wait_for

REPLAYS = int(os.environ.get("TINE_TEST_REPLAYS", 3))


@pytest.fixture(scope="module")
def example(shared_home, tmp_path_factory):
    """The guide, up to its last section. The shared home has its VM `web` and recording `race`."""
    folder = shutil.copytree(CHECKOUT / "docs/examples/replay",
                             tmp_path_factory.mktemp("replay") / "example")
    faults = Faults(folder / "faults")
    away = Tine(folder / "other-home", **faults.environment)
    repeats = {"seq 9": f"seq {REPLAYS - 1}", "\n9\n": f"\n{REPLAYS - 1}\n"}
    try:
        with guides.reading("docs/guides/replays.md", shared_home, folder, repeats) as reader:
            ordinary = reader.follow("Run it")[-1]
            output = reader.follow("Record it")[0]
            reader.run(f"export TINE_FAULTS={faults.folder}")
            reader.follow("Replay it", "Look inside")
            yield types.SimpleNamespace(
                folder=folder, tine=shared_home, web=Vm(shared_home, "web"), away=away,
                faults=faults, ordinary=ordinary, output=output)
            reader.follow("Clear up")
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
                        heard += stub.recv(1) or pytest.fail(
                            f"the stub hung up after {heard}: {replay.communicate()[1]}")
                    return answer[1].decode()
                yield replay, ask
        finally:
            replay.kill()


def replay_altered(example, alter):
    """Changes the log after the engine has checked it. Returns the result and the output."""
    tine = example.away
    before, others = leftovers(tine), set(tine.home.glob("run/tine-*/replay.log"))
    with example.faults.armed("replay.prepared", "wait"):
        replay = tine.spawn("replay", "race", "--json", "--snapshot", "unkept", text=True)
        example.faults.await_fired("replay.prepared")
        [path] = set(tine.home.glob("run/tine-*/replay.log")) - others
        with path.open("r+b") as file:
            file.write(alter(path.read_bytes()))
    result, errors = replay.communicate(timeout=COMMAND_TIMEOUT_S)
    output, complaint = errors.split("tine: ")
    assert replay.returncode == 1
    assert complaint.startswith("the replay of 'race' is not exact")
    assert leftovers(tine) == before
    return json.loads(result), output


def test_an_imported_run_replays_exactly_with_its_server_gone(example):
    assert re.fullmatch(r"(\w+: order \w{8} at [\d.]+: (sold, approval \w{8}|out of stock)\n){2}",
                        example.output)
    assert example.output != example.ordinary
    requests = (example.folder / "bank.log").read_text().count("GET /")
    assert requests == (example.output + example.ordinary).count("approval")
    capture = (example.folder / "race.pcap").read_bytes()
    assert (set(re.findall(r"approval \w{8}", capture.decode("latin-1")))
            == set(re.findall(r"approval \w{8}", example.output)))


def test_a_recording_is_listed_and_brings_its_audit_record_but_no_policy(example):
    here, there = (tine.json("inspect", "recording/race") for tine in (example.tine, example.away))
    assert here["outcome"] == there["outcome"]
    assert here["outcome"]["output_bytes"] == len(example.output)
    assert here["command"][0] == "./shop"
    assert "policy" not in there and there["bundle_root_hash"] and not here["bundle_root_hash"]
    assert example.away.names("recordings") == ["race"]
    assert re.search(r"race +recording", example.tine.run("tree", "race").stdout)
    for tine in example.tine, example.away:
        assert re.search(r" race command .*\./shop", tine.run("audit", "race").stdout)
    assert "only the VM" in example.tine.refuses("replay", "web")
    assert "in use" in example.tine.refuses("record", "web", "--name", "race", "true", status=125)


def test_python_records_and_replays(example, sdk):
    recorded, replayed = [], []
    with sdk.Client(home=example.tine.home) as client:
        recording = client.get_vm("web").record(
            ["cat", "/proc/sys/kernel/random/uuid"], on_stdout=recorded.append)
        result = recording.replay(on_stdout=replayed.append)
        client.remove(recording)

    assert result.exact and result.replayed == recording.info.outcome
    assert "".join(replayed) == "".join(recorded) and len("".join(recorded)) == 37


def test_a_debugger_steps_through_a_replay_without_disturbing_it(example):
    tine = example.away
    tine.run("gc")
    before = leftovers(tine)
    with (example.faults.armed("replay.commit", "fail"),
          debugged(tine, "--snapshot", "unkept") as (replay, ask)):
        registers = ask("g")
        assert ask("s").startswith("T05")
        assert ask("g") != registers
        for instructions in 100_000, 2_000_000, 5_000_000:
            assert ask("qRcmd," + f"replay_break {instructions}".encode().hex()) == "OK"
            assert ask("c").startswith("T")
        assert ask("c") == "W00"
        output, errors = replay.communicate(timeout=COMMAND_TIMEOUT_S)
        assert example.faults.fired("replay.commit")  # which only an exact replay reaches
    assert output == example.output and "cannot replay" in errors
    assert leftovers(tine) == before


def test_a_replay_executes_what_came_from_the_network(example):
    forgery = "prapoval"  # which has the same TCP checksum
    result, output = replay_altered(example, lambda log: log.replace(b"approval", forgery.encode()))
    assert output == example.output.replace("approval", forgery)
    assert (result["exact"], result["divergence"]) == (False, "it diverged in: output, memory")


def test_a_run_that_times_out_is_recorded_unless_it_cannot_be_stored(example):
    tine = example.away
    before = leftovers(tine)
    with example.faults.armed("record.commit", "fail"):
        tine.refuses("record", "race-end", "--", "true", status=125)
    assert leftovers(tine) == before

    tine.run("record", "race-end", "--name", "late", "--timeout", "10ms", "--", "sleep", "1d",
             status=124)
    assert tine.json("inspect", "late")["outcome"]["timed_out"]
    tine.run("rm", "late")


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


def await_interrupt_in_place_of_sleep(log):
    """Where the guest first halts, which the log shows as a checkpoint and then clocks."""
    at = re.search(rb"(?s)\x1e\x1d.{8}\x23\x1c", log).start()
    return log[:at] + b"\x01" + log[at + 1:]


@pytest.mark.suite("slow")
def test_a_stall_is_reported_while_a_cold_run_waits_out_a_slower_disk(example):
    tine, vm = example.away, Vm(example.away, "scene")
    assert vm.inspect()["policy"]["allow"] == []
    assert vm.output("sleep 0.1; ls") == "shop"
    vm.remove_init()
    tine.run("stop", "--force", vm)
    refusal = tine.refuses("record", vm, "--", "true", status=125)
    assert "create --accel tcg" in refusal and "record --cold" in refusal

    size = 300 << 10  # more than the agent sends unacknowledged
    script = (f"echo $WORD $TOKEN >&2; dd if=shop of=copy bs={size} count=1 conv=fsync status=none;"
              f" dd if=copy iflag=direct bs={size} status=none; exit 3")
    tine.run("secret", "set", "TOKEN", input="hush")
    recorded = tine.run("record", vm, "--name", "cold", "--cold", "-e", "WORD=aside", "--secret",
                        "TOKEN@host.tine.internal", "--", "sh", "-c", script, status=3, text=False)
    tine.run("secret", "rm", "TOKEN")
    assert recorded.stdout == (example.folder / "shop").read_bytes()[:size]
    assert recorded.stderr.startswith(b"aside tine_secret_")

    with example.faults.armed("overlay.sync", "wait"):
        patient = tine.spawn("replay", "cold")
        example.faults.await_fired("overlay.sync")
        stalled, _ = replay_altered(example, await_interrupt_in_place_of_sleep)
    output, errors = patient.communicate(timeout=COMMAND_TIMEOUT_S)

    assert re.match(r"it stalled after \d+ of \d+ instructions", stalled["divergence"])
    assert stalled["replayed"] is None
    assert (patient.returncode, output) == (0, recorded.stdout), errors
    assert errors.splitlines()[0] == recorded.stderr.splitlines()[0]
    tine.run("rm", "cold")
