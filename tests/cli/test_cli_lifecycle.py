"""What the lifecycle verbs ask of the engine, and how they show its answers."""

import os
import signal
import threading

import pytest

from scripted_engine import PATIENCE_S, refuse

GIB = 1 << 30
MACHINE = {"memory_bytes": GIB, "cpus": 2, "disk_bytes": 8 * GIB, "accelerator": "ACCELERATOR_TCG"}


def vm(name, state="RUNNING", **fields):
    return {"id": f"id-{name}", "name": name, "state": f"VM_STATE_{state}", "image": "base",
            "image_id": "i", "machine": MACHINE, **fields}


def snapshot(name, parent="", **fields):
    return {"id": name, "name": name, "parent": parent, "image": "base", "has_memory": True,
            "image_id": "i", "pause_ms": 12.5, "added_bytes": 3 << 20, **fields}


def test_create_sends_its_options_and_prints_only_the_name(tine, engine):
    engine["Vms.CreateWithProgress"] = [{"vm": vm("web")}]
    output = tine("create", "--memory", "2G", "golden", "--name=web", "--cpus", "4", "--cold",
                  "--disk", "20gb", "--accel", "kvm", "--label", "a=b")
    assert output == ("web\n", "")
    [sent] = engine.requests["Vms.CreateWithProgress"]
    assert (sent.source, sent.name, sent.cold, sent.labels) == ("golden", "web", True, {"a": "b"})
    assert (sent.memory_bytes, sent.cpus, sent.disk_bytes) == (2 * GIB, 4, 20 * GIB)
    assert sent.accelerator == 1


def test_create_logs_each_step_once_and_mentions_tcg(tine, engine):
    steps = [{"progress": {"step": step}} for step in ("Fetching", "Fetching", "Booting")]
    engine["Vms.CreateWithProgress"] = [*steps, {"vm": vm("web")}]
    stdout, stderr = tine("create")
    assert stdout == "web\n"
    assert stderr.startswith("Fetching\nBooting\ntine: 'web' runs on TCG")


def test_create_draws_a_bar_and_ctrl_c_cancels_it(tine, engine, terminal):
    cancelled = threading.Event()

    def create(request, context):
        context.add_callback(cancelled.set)
        yield {"progress": {"step": "Fetching", "done": 1, "total": 2}}
        cancelled.wait(PATIENCE_S)

    engine["Vms.CreateWithProgress"] = create
    process = terminal.start(tine, "create")
    terminal.expect(b"Fetching  [############............]  50%")
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    assert cancelled.wait(PATIENCE_S)


def test_json_has_plain_values_and_a_pid_only_while_running(tine, engine):
    engine["Vms.List"] = {"vms": [vm("a", pid=42, labels={"k": "v"}), vm("b", "SUSPENDED")]}
    running, suspended = tine.json("ls")
    assert (running["state"], running["pid"], running["labels"]) == ("running", 42, {"k": "v"})
    assert running["machine"]["disk_bytes"] == 8 * GIB
    assert running["machine"]["accelerator"] == "tcg"
    assert suspended["state"] == "suspended" and "pid" not in suspended
    assert tine("--json", "ls") == tine("ls", "--json")
    assert tine.json("ls", "images") == []


def test_ls_aligns_and_escapes(tine, engine):
    engine["Vms.List"] = {"vms": [vm("a", labels={"k": "\x1b[2J"}), vm("longer", "FAILED")]}
    header, first, second = tine("ls")[0].splitlines()
    assert header.index("STATE") == first.index("running") == second.index("failed")
    assert first.endswith(r"k=\x1b[2J")
    assert tine("ls", "-q")[0] == "a\nlonger\n"


def test_inspect_is_the_object_with_its_kind(tine, engine):
    engine["Vms.TakeSnapshot"] = snapshot("s")
    engine["Vms.Inspect"] = {"snapshot": snapshot("s")}
    taken = tine.json("snapshot", "web")
    assert (taken["pause_ms"], taken["added_bytes"]) == (12.5, 3 << 20)
    assert tine.json("inspect", "s") == {"kind": "snapshot", **taken}


def test_fork_prints_a_name_a_line_or_an_array(tine, engine):
    engine["Vms.Fork"] = {"vms": [vm("try-1"), vm("try-2")]}
    assert tine("fork", "web", "-n", "2", "--prefix", "try", "--exact")[0] == "try-1\ntry-2\n"
    assert [fork["name"] for fork in tine.json("fork", "web")] == ["try-1", "try-2"]
    sent = engine.requests["Vms.Fork"][0]
    assert (sent.source, sent.count, sent.prefix, sent.exact) == ("web", 2, "try", True)


def test_rollback_discards_only_when_told(tine, engine):
    engine["Vms.Rollback"] = engine["Vms.Undo"] = vm("web")
    tine("rollback", "web", "s")
    tine("rollback", "web", "s", "--discard")
    assert [sent.discard for sent in engine.requests["Vms.Rollback"]] == [False, True]
    assert tine("undo", "web")[0] == "web\n"


def test_an_error_is_one_harmless_line(tine, engine):
    engine["Vms.Inspect"] = refuse("NOT_FOUND", "no\n\x1b]0;title\x07")
    assert tine.error("inspect", "x") == "tine: no\\n\\x1b]0;title\\x07\n"


def test_targets_run_at_once_and_one_failure_stops_no_other(tine, engine):
    together = threading.Barrier(3, timeout=PATIENCE_S)

    def suspend(request, context):
        together.wait()
        if request.vm == "b":
            refuse("NOT_FOUND", "no VM 'b'")(request, context)
        return vm(request.vm, "SUSPENDED")

    engine["Vms.Suspend"] = suspend
    assert tine("suspend", "a", "b", "c", "a", status=1) == ("a\nc\n", "tine: no VM 'b'\n")


def test_every_one_of_many_targets_is_reached(tine, engine):
    names = [f"vm-{number}" for number in range(100)]
    engine["Vms.Remove"] = lambda request, context: {"vm": vm(request.reference)}
    assert [removed["name"] for removed in tine.json("rm", *names)] == names


@pytest.mark.parametrize("line, method, selected", [
    ("suspend", "Suspend", "vm/id-RUNNING vm/id-idle"),
    ("stop", "Stop", "vm/id-RUNNING vm/id-idle"),
    ("resume", "Resume", "vm/id-STOPPED vm/id-SUSPENDED vm/id-idle"),
    ("resume --cold", "Resume", "vm/id-FAILED vm/id-STOPPED vm/id-SUSPENDED vm/id-idle"),
    ("rm", "Remove", "vm/id-FAILED vm/id-RUNNING vm/id-STOPPED vm/id-SUSPENDED vm/id-idle"),
    ("rm --snapshots", "Remove",
     "snapshot/s vm/id-FAILED vm/id-RUNNING vm/id-STOPPED vm/id-SUSPENDED vm/id-idle"),
])
def test_a_label_selects_what_fits(tine, engine, line, method, selected):
    vms = [vm(state, state) for state in ("RUNNING", "SUSPENDED", "STOPPED", "FAILED")]
    vms.append(vm("idle", "SUSPENDED", dozing=True))
    engine["Vms.List"] = {"vms": vms, "snapshots": [snapshot("s")], "images": [{"id": "i"}]}
    engine[f"Vms.{method}"] = {}
    tine(*line.split(), "--label", "team=a")
    assert engine.requests["Vms.List"][0].labels == {"team": "a"}
    targets = [sent.ListFields()[0][1] for sent in engine.requests[f"Vms.{method}"]]
    assert sorted(targets) == selected.split()


FAMILY = {
    "images": [{"id": "i", "name": "base", "added_bytes": 200 << 20}],
    "snapshots": [snapshot("boot", automatic=True), snapshot("one", "boot", vm_id="id-web"),
                  snapshot("side", "boot"), snapshot("two", "one")],
    "vms": [vm("web", snapshot="one"), vm("try-1", snapshot="two"), vm("try-2", snapshot="two"),
            vm("old", "STOPPED", snapshot="side")],
}


def test_tree_draws_the_lineage(tine, engine):
    engine["Vms.List"] = FAMILY
    assert tine("tree")[0] == """\
NAME       KIND      ADDED    PAUSE    STATE
■ base     image     200 MiB
● boot     snapshot  3 MiB    12.5 ms  automatic
├─● side   snapshot  3 MiB    12.5 ms
│ └─○ old  vm                          stopped
● one      snapshot  3 MiB    12.5 ms
├─○ web    vm                          running
● two      snapshot  3 MiB    12.5 ms
├─○ try-1  vm                          running
└─○ try-2  vm                          running
"""


def test_the_tree_of_a_vm_has_its_ancestors_and_forks(tine, engine):
    engine["Vms.List"] = FAMILY
    engine["Vms.Inspect"] = {"vm": vm("web")}
    names = [node["name"] for node in tine.json("tree", "web")]
    assert names == ["base", "boot", "one", "web", "two", "try-1", "try-2"]


def test_a_name_that_is_used_again_brings_no_ancestors(tine, engine):
    engine["Vms.List"] = {"images": [{"id": "rebuilt", "name": "base"}], "vms": [vm("web")],
                          "snapshots": [snapshot("old", vm="web", vm_id="removed")]}
    engine["Vms.Inspect"] = {"vm": vm("web")}
    assert [node["name"] for node in tine.json("tree", "web")] == ["web"]


def test_a_deep_chain_stays_narrow(tine, engine):
    chain = [snapshot(f"s{n}", f"s{n - 1}") for n in range(1000)]
    twigs = [snapshot(f"t{n}", f"s{n}") for n in range(1000)]
    engine["Vms.List"] = {"snapshots": chain + twigs}
    lines = tine("tree")[0].splitlines()
    assert len(lines) == 2001 and max(map(len, lines)) < 60


@pytest.mark.parametrize("verdict, status", [("WARNING", 0), ("PROBLEM", 1)])
def test_doctor_fails_only_on_a_problem(tine, engine, verdict, status):
    finding = {"subject": "KVM", "verdict": f"VERDICT_{verdict}", "detail": "absent"}
    engine["Engine.Diagnose"] = {"findings": [finding]}
    assert tine("doctor", status=status)[0] == f"{verdict.lower()}  KVM  absent\n"


@pytest.mark.parametrize("options, listen", [
    ("", ""), ("--listen 81", "127.0.0.1:81"), ("--listen localhost:0", "127.0.0.1:0"),
    ("--listen [::1]:81", "[::1]:81"),
])
def test_forward_prints_the_address(tine, engine, options, listen):
    engine["Ports.AddForward"] = {"port": 80, "address": "127.0.0.1:4000"}
    assert tine("forward", "web", "80", *options.split())[0] == "127.0.0.1:4000\n"
    assert engine.requests["Ports.AddForward"][0].listen == listen


def test_forward_links_a_socket_and_replaces_nothing(tine, engine, home, tmp_path):
    engine["Ports.AddForward"] = {"port": 80, "address": f"unix:{home}/80.sock"}
    for _ in range(2):
        address, _ = tine("forward", "web", "80", f"--listen=unix:{tmp_path}/s")
        assert address == f"unix:{tmp_path}/s\n"
    assert os.readlink(tmp_path / "s") == f"{home}/80.sock"

    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to("file")
    for name in ("file", "link"):
        assert "exists" in tine.error("forward", "web", "80", f"--listen=unix:{tmp_path}/{name}")
        assert (tmp_path / name).read_text() == "mine"
