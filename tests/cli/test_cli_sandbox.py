"""run, against a guest that sends back whatever tree a test makes up."""

import json
import os
import resource
import signal
import threading

import pytest

from scripted_engine import refuse


def entry(path, kind, mode=0o644, target=b""):
    return {"entry": {"path": os.fsencode(path), "type": f"FILE_TYPE_{kind}", "mode": mode,
                      "link_target": os.fsencode(target)}}


def folder(path):
    return [entry(path, "DIRECTORY", 0o755)]


def file(path, data=b"guest"):
    return [entry(path, "FILE"), {"data": data}]


def link(path, target, kind="SYMLINK"):
    return [entry(path, kind, target=target)]


def describe(top):
    return {str(path.relative_to(top)):
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_text()
            for path in top.rglob("*")}


class Sandbox:
    """The guest sends back what it was sent, less the paths in `drops`, and then `additions`."""

    def __init__(self, tine, engine, top):
        self.tine, self.engine, self.top = tine, engine, top
        self.drops, self.additions = [], []
        self.meanwhile = lambda: None
        engine["Vms.Lease"] = self.lease
        engine["Files.Upload"] = lambda requests, context: {} if list(requests) else None
        engine["Files.Download"] = self.download
        engine["Processes.Exec"] = [{"started": {"id": 1}}, {"exit": {}}]
        engine["Vms.TakeSnapshot"] = {"name": "kept"}
        for method in "Files.Remove", "Processes.Kill", "Vms.Inspect", "Vms.Remove":
            engine[method] = {}

    def lease(self, request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        yield {"vm": {"id": "1", "name": "box", "machine": {"disk_bytes": 1 << 20}}}
        ended.wait()

    def download(self, request, context):
        self.meanwhile()
        for part in (each.part for each in self.engine.requests["Files.Upload"][1:]):
            if part.HasField("entry"):
                path = os.fsdecode(part.entry.path) + "/"
            if not any(path.startswith(dropped + "/") for dropped in self.drops):
                yield {field.name: value for field, value in part.ListFields()}
        yield from self.additions

    def arguments(self, *options):
        return "run", "--workspace", self.top, *options, "--", "true"

    def apply(self, status=0):
        """The outcome of each change, by its path."""
        report = json.loads(self.tine(*self.arguments("--apply", "--json"), status=status)[0])
        return {each["path"]: each["outcome"] for each in report["changes"]}

    def was_kept(self):
        return bool(self.engine.requests["Vms.TakeSnapshot"])


@pytest.fixture
def box(tine, engine, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("host")
    (tmp_path / "work").mkdir()
    yield Sandbox(tine, engine, tmp_path / "work")
    assert sorted(os.listdir(tmp_path)) == ["outside", "work"]
    assert describe(tmp_path / "outside") == {"file": "host"}


def test_the_workspace_goes_to_the_default_user_of_a_removed_image(box, engine):
    commands = []

    def execute(requests, context):
        commands.append(list(next(requests).start.command))
        yield from [{"started": {"id": 1}}, {"output": {"data": b"1000\n"}}, {"exit": {}}]

    engine["Vms.Inspect"] = refuse("NOT_FOUND", "there is no such image")
    engine["Processes.Exec"] = execute

    box.tine(*box.arguments())

    assert ["chown", "-hR", "--", "1000", "/workspace"] in commands


@pytest.mark.parametrize("parts", [
    file("../outside/file"), file("/absolute"), file("a\0b"), folder("a") + file("a/../.git"),
    link("out", "../outside") + file("out/file"), file("no/parent"), file("twice") + file("twice"),
    link("twin", "../outside/file", "HARD_LINK"), folder("a") + link("twin", "a", "HARD_LINK"),
    folder("a") + [{"data": b"stray"}], [entry("odd", "UNSPECIFIED")],
    file("endless") + [{"data": bytes(1 << 16)}] * 17,
], ids=range(12))
def test_nothing_is_applied_of_a_tree_that_makes_no_sense(box, parts):
    box.additions = file("innocent") + parts

    stderr = box.tine(*box.arguments("--apply"), status=125)[1]

    assert "cannot read the workspace back" in stderr and "kept the snapshot 'kept'" in stderr
    assert describe(box.top) == {}


def test_no_symlink_of_the_hosts_is_followed(box):
    (box.top / "old").symlink_to("../outside")
    (box.top / "swapped").mkdir()
    (box.top / "swapped/file").write_text("host")
    box.drops = ["old", "swapped/file"]
    box.additions = folder("old") + file("old/file") + file("swapped/new")

    def swap():
        (box.top / "swapped").rename(box.top / "moved")
        (box.top / "swapped").symlink_to("../outside")
    box.meanwhile = swap

    assert box.apply(status=125)["swapped/new"] == "conflict"
    assert (box.top / "old/file").read_text() == "guest"


@pytest.mark.parametrize("name", [".git", ".GiT", ".git. ", "GIT~1", ".g\u200cit"])
def test_no_git_folder_or_file_is_made(box, name):
    box.additions = (folder(name) + file(f"{name}/config") + folder("sub") + file(f"sub/{name}")
                     + file(".gitignore"))

    assert list(box.apply().values()).count("protected") == 3
    assert describe(box.top) == {"sub": False, ".gitignore": "guest"} and box.was_kept()


def test_nothing_is_written_where_git_leads(box):
    for name in "store", "separate", "scripts", "sub", "other/.git":
        (box.top / name).mkdir(parents=True)
    for name, target in {".git": "store", "store/hooks": "../alias", "alias": "scripts",
                         "scripts/pre-push": "../missing/hook"}.items():
        (box.top / name).symlink_to(target)
    (box.top / "sub/.git").write_text("gitdir: ../separate\n")
    before = describe(box.top)
    box.drops = ["alias", "other"]
    box.additions = (file("store/config") + file("separate/config") + file("scripts/pre-commit")
                     + link("alias", "sub") + link("missing", "sub"))

    assert set(box.apply().values()) == {"protected"}
    assert describe(box.top) == before


def test_a_refreshed_index_is_not_worth_a_snapshot(box):
    (box.top / ".git").mkdir()
    box.additions = file(".git/index")
    assert box.apply() == {".git/index": "protected"} and not box.was_kept()


def test_a_rename_that_cannot_be_written_keeps_the_old_name(box):
    (box.top / "old").write_text("host")
    box.drops, box.additions = ["old"], file("n" * 300)
    box.engine["Vms.TakeSnapshot"] = refuse("RESOURCE_EXHAUSTED", "the disk is full")

    stderr = box.tine(*box.arguments("--apply"), status=125)[1]

    assert "what was not applied is lost: the disk is full" in stderr
    assert describe(box.top) == {"old": "host"}


def test_nothing_is_applied_without_room_for_the_changes(box):
    box.additions = file("small") + file("large", bytes(1 << 16))
    run = box.tine.start(*box.arguments("--apply"), restore_signals=False, preexec_fn=lambda:
                         resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert b"cannot keep the changed files" in run.communicate()[1]
    assert describe(box.top) == {} and box.was_kept()


def test_ctrl_c_waits_until_what_is_left_out_has_been_kept(box):
    def interrupt(request, context):
        box.tine.started[-1].send_signal(signal.SIGINT)
        return {"name": "kept"}
    box.engine["Vms.TakeSnapshot"] = interrupt
    box.additions = file(".git") + file("new")

    assert box.apply(status=-signal.SIGINT) == {".git": "protected", "new": "applied"}


def test_a_denial_names_the_option_for_the_next_run(box):
    box.engine["Processes.Exec"] = [{"started": {"id": 1}}, {"exit": {"status": 6}}]
    box.engine["Audit.ListDenials"] = {"events": [{"lookup": {"name": "a.test", "rule": "a.test"}}]}
    assert "denied a.test; allow it with --allow a.test\n" in box.tine(
        *box.arguments(), status=6)[1]


def test_a_long_folder_is_one_line_that_hides_no_script(box):
    box.additions = folder("deps") + file("deps.c") + file("deps/setup.py") + link("\x1b[2J", "\n")
    for number in range(60):
        box.additions += file(f"deps/{number}")

    assert box.tine(*box.arguments())[1].splitlines() == [
        r"added    \x1b[2J -> \n",
        "added    deps/  (61 entries)",
        "added    deps/setup.py  [build script]",
        "added    deps.c",
        "tine: 64 changes, 1 to what may be run outside the sandbox; none applied without --apply"]
    assert describe(box.top) == {} and not box.was_kept()


def test_mistakes_are_named_before_a_vm_is_made(box):
    for words in "make", "build make", "build make -- all", "a b -- make", "build --":
        assert "needs --" in box.tine.error("run", "--workspace", box.top, *words.split(), status=2)
    assert "--workspace" in box.tine.error("run", "--", "make", status=2)
    assert "Not a directory" in box.tine.error(
        "run", "--workspace", box.top / "../outside/file", "--", "make", status=125)
    assert box.engine.requests["Vms.Lease"] == []
