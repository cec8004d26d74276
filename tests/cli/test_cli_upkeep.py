"""What set, gc, compact, df and fsck ask of the engine, and how they show its answers."""

import signal
import threading

import pytest

from scripted_engine import PATIENCE_S, refuse, wait_until

MIB = 1 << 20
STEP = {"progress": {"step": "Reading frames", "done": 1, "total": 2}}
VERBS = {"gc": "Collect", "compact": "Compact", "df": "Measure", "fsck": "Check"}


def test_set_sends_only_what_changes(tine, engine):
    engine["Vms.ChangeSchedule"] = {"name": "web"}
    assert tine("set", "web", "--snapshot-every", "1h30m", "--keep-last", "off") == ("web\n", "")
    tine("set", "web", "--snapshot-every", "0", "--keep-for", "off")
    first, second = engine.requests["Vms.ChangeSchedule"]
    assert (first.vm, first.set.snapshot_every_ms, first.clear) == ("web", 5_400_000, ["keep_last"])
    assert second.clear == ["snapshot_every_ms", "keep_for_ms"] and not second.HasField("set")


@pytest.mark.parametrize("line, complaint", [
    ("set web", "needs an option"),
    ("set web --keep-last -1", "not a whole number"),
    ("fork web --keep-for ever", "not a duration"),
    ("gc web", "unexpected argument"),
])
def test_wrong_usage_asks_nothing(tine, home, line, complaint):
    assert complaint in tine.error(*line.split(), status=2)
    assert not home.exists()


def test_a_command_does_not_run_without_its_checkpoint(tine, engine):
    engine["Vms.Checkpoint"] = refuse("RESOURCE_EXHAUSTED", "the disk is full")
    engine["Processes.Exec"] = []
    assert "is full" in tine.error("exec", "web", "--checkpoint", "rm", "a b", "", status=125)
    assert [sent.command for sent in engine.requests["Vms.Checkpoint"]] == ["rm 'a b' ''"]
    assert engine.requests["Processes.Exec"] == []


def test_tree_cannot_be_forged_by_a_checkpoints_command(tine, engine):
    engine["Vms.List"] = {"snapshots": [
        {"id": "a", "name": "a", "occasion": "OCCASION_CHECKPOINT", "command": "make\n\x1b[2J"}]}
    assert tine("tree")[0].endswith("automatic, checkpoint before: make\\n\\x1b[2J\n")


def test_gc_says_what_went(tine, engine):
    engine["Upkeep.Collect"] = [
        STEP, {"collection": {"removed_snapshots": ["web-a1"], "freed_store_bytes": 3 * MIB}}]
    assert tine("gc", "--cache") == ("""\
removed             web-a1
freed in the store  3 MiB
freed in the cache  0 B
""", "")
    assert tine.json("gc")["freed_store_bytes"] == 3 * MIB
    assert [sent.cache for sent in engine.requests["Upkeep.Collect"]] == [True, False]


def test_df_has_a_row_for_each_entry_and_the_totals(tine, engine):
    sizes = {"logical_bytes": 9 * MIB, "stored_bytes": 3 * MIB, "exclusive_bytes": MIB}
    entry = {"kind": "KIND_VM", "name": "web", "overlay_bytes": 2 * MIB, **sizes}
    engine["Upkeep.Measure"] = [{"usage": {
        "store_bytes": 4 * MIB, "store_allocated_bytes": 5 * MIB, "cache_bytes": 6 * MIB,
        "entries": [entry], **sizes}}]
    assert tine("df")[0] == """\
NAME     KIND  LOGICAL  STORED  EXCLUSIVE  OVERLAY
web      vm    9 MiB    3 MiB   1 MiB      2 MiB
(total)        9 MiB    3 MiB   1 MiB

store, in use     4 MiB
store, allocated  5 MiB
cache             6 MiB
"""
    usage = tine.json("df")
    assert (usage["store_bytes"], usage["cache_bytes"]) == (4 * MIB, 6 * MIB)


@pytest.mark.parametrize("health, status, words", [
    ({"clean": True}, 0, "clean"),
    ({"damaged": [{"kind": "KIND_SNAPSHOT", "name": "old", "problem": "its disk lacks pages"}]},
     1, "old: its disk lacks pages"),
    ({"damaged_records": ["abcd"]}, 1, "abcd: it cannot be read"),
    ({"damaged_memory_images": 1}, 1, "nothing lost"),
])
def test_fsck_exits_1_on_damage(tine, engine, health, status, words):
    engine["Upkeep.Check"] = [{"health": health}]
    assert words in tine("fsck", status=status)[0]
    assert tine.json("fsck", status=status)["clean"] == (status == 0)


@pytest.mark.parametrize("verb", VERBS)
def test_a_call_without_a_result_is_a_failure(tine, engine, verb):
    engine[f"Upkeep.{VERBS[verb]}"] = [STEP]
    assert "without a result" in tine.error(verb)


def test_a_terminal_shows_progress_and_ctrl_c_cancels(tine, engine, terminal):
    ended = threading.Event()

    def compact(request, context):
        context.add_callback(ended.set)
        yield STEP
        ended.wait(PATIENCE_S)

    engine["Upkeep.Compact"] = compact
    process = terminal.start(tine, "compact")
    terminal.expect(b"Reading frames  [############............]  50%")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == -signal.SIGINT
    wait_until(ended.is_set)


def test_a_selected_snapshot_that_has_gone_by_itself_is_no_failure(tine, engine):
    engine["Vms.List"] = {"snapshots": [{"id": "a", "name": "a"}]}
    engine["Vms.Remove"] = engine["Vms.Inspect"] = refuse("NOT_FOUND", "there is no such snapshot")
    assert tine("rm", "--label", "a=b", "--snapshots") == ("", "")
    assert "no such" in tine.error("rm", "a")


def test_a_selected_vm_that_lacks_something_else_is_a_failure(tine, engine):
    vm = {"id": "a", "name": "a", "state": "VM_STATE_SUSPENDED"}
    engine["Vms.List"], engine["Vms.Inspect"] = {"vms": [vm]}, {"vm": vm}
    engine["Vms.Resume"] = refuse("NOT_FOUND", "there is no secret named TOKEN")
    assert "no secret" in tine.error("resume", "--label", "a=b")
