"""explore and bisect."""
import json
import signal
import sys

import grpc
import pytest

from faults import Faults
from guides import reading
from harness import kill, wait_for


def tries(*scripts):
    return [word for script in scripts for word in ("--try", script)]


def column(report, key):
    return [branch.get(key) for branch in report["branches"]]


def test_the_guide_for_agents_can_be_followed(tine, python_path, tmp_path):
    inventory = tine.inventory()
    python = {"$ python3": f"$ PYTHONPATH={python_path} {sys.executable}"}
    with reading("docs/guides/agents.md", tine, tmp_path, python) as reader:
        reader.follow("Give it a machine")
        report, _ = reader.follow("Race three fixes")
        rows = [line.split()[:2] for line in report.splitlines()[1:4]]
        assert sorted(rows) == [["1", "failed"], ["2", "passed"], ["3", "failed"]]
        assert tine.names() == ["dev"]
        reader.follow()
    assert tine.inventory() == inventory


def test_branches_are_ranked_and_the_best_are_kept_for_the_next_level(tine, vm):
    vm.exec("mkdir -m 777 /work")
    pid = vm.inspect()["pid"]

    report = tine.json(
        "explore", vm, "-w", "/work", "-u", "nobody", "-e", "WORD=hello", "--keep", 2,
        "--check", "test -e ok", "--score", "echo noise; cat score", *tries(
            "echo 99 > score; echo $WORD $TINE_BRANCH $(whoami) $(hostname) >&2",
            "echo 1.5 > score; touch ok; exit 3",
            "echo none > score; touch ok",
            "echo 2e1 > score; touch ok; head -c 100000 /dev/zero"))

    assert column(report, "number") == [4, 2, 3, 1]
    assert column(report, "status") == ["passed"] * 3 + ["failed"]
    assert column(report, "score") == [20, 1.5, None, 99]
    assert column(report, "exit_status") == [0, 3, 0, 0]
    best, _, unscored, last = report["branches"]
    assert "not a number" in unscored["detail"]
    assert last["output"] == "hello 1 nobody main-branch-1\nnoise\n99\n"
    assert len(best["output"]) == 65536 and best["dropped_bytes"] == 100010 - 65536
    assert all(column(report, "elapsed_ms"))
    assert [bool(name) for name in column(report, "snapshot")] == [True, True, False, False]
    assert tine.names() == ["main"] and tine.qemu_pids() == [pid]
    assert vm.output("ls /work") == ""
    kept = tine.json("inspect", best["snapshot"])
    assert not kept["automatic"] and kept["parent"] == tine.json("inspect", report["origin"])["id"]
    assert "touch ok" in tine.run("audit", best["snapshot"]).stdout

    deeper = tine.run("explore", best["snapshot"], "--try", r"cat /work/score; printf '\033[2J'")
    assert deeper.stdout.splitlines()[1].split()[:3] == ["1", "passed", "-"]
    assert "    2e1\n    \\x1b[2J\n" in deeper.stdout
    assert "only a VM" in tine.refuses("explore", best["snapshot"], "--try", "true", "--promote")


def test_the_first_pass_ends_the_race_and_is_promoted(tine, vm):
    vm.start_memo()

    report = tine.json("explore", vm, "--first", "--promote", "-j", 2, *tries(
        "sleep 10000", "echo winner > /run/memo.in; cat /run/memo.out; sleep 10001 &", "true"))

    assert column(report, "status") == ["passed", "cancelled", "cancelled"]
    assert report["branches"][0]["number"] == 2 and report["promoted"]
    assert vm.memo("after") == ["winner", "after"]
    assert vm.output("hostname; pgrep -cfx 'sleep 10001'").split() == ["main", "1"]
    assert tine.json("inspect", report["replaced"])["vm"] == "main"
    tine.run("undo", vm)
    assert vm.memo("undone") == ["undone"]


def test_a_branch_that_hangs_or_crashes_loses_and_nothing_is_promoted(tine, vm):
    inventory = tine.inventory()

    hung = tine.run("explore", vm, "--json", "--promote", "--timeout", "1s", "--try",
                    "kill -STOP $PPID; sleep 10000", status=1)
    lost = tine.run("explore", vm, "--json", "--promote", "-j", 1,
                    *tries("echo c > /proc/sysrq-trigger", "false"), status=1)

    assert column(json.loads(hung.stdout), "status") == ["timed_out"]
    report = json.loads(lost.stdout)
    assert column(report, "status") == ["failed", "error"]
    assert "panicked" in report["branches"][1]["detail"]
    assert column(report, "snapshot") == ["", ""] and not report["promoted"]
    assert "no branch passed" in lost.stderr
    assert tine.inventory() == inventory


def test_a_race_keeps_to_its_limit_and_leaves_nothing_when_it_is_cut_short(tine, vm):
    inventory = tine.inventory()
    for victim in "client", "engine":
        with tine.spawn("events", "--json") as events:
            client = tine.spawn("explore", vm, "--keep", 3, "-j", 1,
                                *tries("true", "sleep 10000", "true"))
            next(line for line in events.stdout if b"sleep 10000" in line)
            events.terminate()
        assert len(tine.qemu_pids()) == 2

        if victim == "client":
            client.send_signal(signal.SIGINT)
        else:
            kill(tine.engine_pid())
        client.communicate()

        wait_for(lambda: tine.inventory() == inventory)
    assert vm.output("echo alive") == "alive"


@pytest.mark.suite("slow")
def test_a_winner_is_kept_whole_or_not_at_all(own_home, tmp_path):
    tine, faults = own_home, Faults(tmp_path / "faults")
    tine.environment |= faults.environment
    vm = tine.create()
    inventory = tine.inventory()
    race = ("explore", vm, "--try", "touch /root/won", "--keep", 1, "--promote")

    for point in "branch.keep", "explore.commit":
        with faults.armed(point, "fail"):
            assert "cannot explore" in tine.refuses(*race)
        assert tine.inventory() == inventory
    with faults.armed("explore.committed", "kill"):
        tine.refuses(*race)

    assert not vm.succeeds("test -e /root/won")
    [winner] = [snapshot for snapshot in tine.json("ls", "snapshots") if not snapshot["automatic"]]
    tine.run("rollback", vm, winner["id"])
    assert vm.succeeds("test -e /root/won")


def test_bisect_finds_the_command_that_broke_a_check(tine, vm):
    check = ("--check", "! grep bad /root/log")
    assert "no checkpoints" in tine.refuses("bisect", vm, *check)
    for word in "one", "bad":
        vm.exec(f"echo {word} >> /root/log", "--checkpoint")
    tine.run("undo", vm)
    assert "passes" in tine.run("bisect", vm, *check, status=1).stderr
    for word in "two", "three", "bad", "five", "last":
        vm.exec(f"echo {word} >> /root/log", "--checkpoint")
    inventory = tine.inventory()

    found = tine.json("bisect", vm, *check)
    wide = tine.run("bisect", vm, "-j", 2, "--check", "! grep last /root/log").stdout

    assert "echo bad" in found["last_pass"]["command"]
    assert "echo five" in found["first_failure"]["command"]
    assert found["first_failure"]["output"] == "bad\n"
    assert len(found["probes"]) <= 4 < found["checkpoints"]
    assert "It first fails at (now), after: bash -c 'echo last >> /root/log'\n    last\n" in wide
    assert tine.inventory() == inventory


def test_a_grpc_client_races_and_compares(api, vm):
    raced = api.branches.Explore(api.ExploreRequest(
        source=vm.name, tries=["echo new > /root/file"], keep=1))
    parts = api.branches.Patch(api.DiffRequest(
        before=raced.origin, after=raced.branches[0].snapshot, paths=[b"/root"]))

    assert b"".join(part.data for part in parts).endswith(b"+++ b/file\n@@ -0,0 +1 @@\n+new\n")
    with pytest.raises(grpc.RpcError, match="commands to try"):
        api.branches.Explore(api.ExploreRequest(source=vm.name))
    with pytest.raises(grpc.RpcError, match="has a NUL"):
        list(api.branches.Diff(api.DiffRequest(before=vm.name, after=vm.name, paths=[b"/a\0b"])))
