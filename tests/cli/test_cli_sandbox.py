"""run, against a guest that sends back whatever tree a test makes up."""

import json
import os
import shutil
import signal
import subprocess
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

    def send(self, *options):
        """What the guest gets: the content of each file, or else None, by its path."""
        self.engine.requests["Files.Upload"].clear()
        self.stderr = self.tine(*self.arguments(*options))[1]
        sent = {}
        for part in (each.part for each in self.engine.requests["Files.Upload"][2:]):
            if part.HasField("entry"):
                path = os.fsdecode(part.entry.path)
                sent[path] = None
            else:
                sent[path] = (sent[path] or b"") + part.data
        return sent

    def send_names(self, *options):
        return {path for path in self.send(*options) if ".git" not in path.split("/")[:-1]}

    def was_kept(self):
        return bool(self.engine.requests["Vms.TakeSnapshot"])


@pytest.fixture
def box(tine, engine, tmp_path):
    tine.environment |= {"XDG_CONFIG_HOME": str(tine.program) + ".config",
                         "GIT_CONFIG_GLOBAL": os.devnull}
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
    run = box.tine.start(*box.arguments("--apply"), restore_signals=False,
                         wrapper=["prlimit", "--fsize=1000"])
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


# What git ignores

def make(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(os.fsencode(text))


def touch(top, names):
    make(top, dict.fromkeys(names.split(), "host"))


def git(top, *arguments):
    return subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-c",
                           "protocol.file.allow=always", "-C", top, *arguments],
                          check=True, capture_output=True, text=True).stdout


def commit(top, *paths):
    git(top, "init")
    git(top, "add", "--force", *paths)
    git(top, "commit", "-m", "Start")


def test_what_git_ignores_is_not_sent(box, tmp_path_factory):
    make(box.top, {".gitignore": "\ufeff*.log\r\nbuild/\r\ncache/*\r\n!cache/keep\r\n.*\r\n",
                   "sub/.gitignore": "!wanted.log\n/local\n"})
    touch(box.top, "main.c .env a.log tracked.log build/out build/tracked cache/x cache/keep local"
          " sub/.env sub/wanted.log sub/local sub/build private global :odd.log \udcff.log")
    (box.top / "empty").mkdir()
    (box.top / "link.log").symlink_to("main.c")
    commit(box.top, "tracked.log", "build/tracked")
    git(box.top, "update-index", "--split-index")
    make(box.top, {".git/info/exclude": "private\n"})
    settings = tmp_path_factory.mktemp("settings")
    make(settings, {"git/ignore": "global\n"})
    box.tine.environment |= {"XDG_CONFIG_HOME": str(settings), "GIT_INDEX_FILE": "/nowhere"}

    assert box.send_names() == set(".git main.c tracked.log build build/tracked cache cache/keep"
                                   " local sub sub/wanted.log sub/build empty".split())
    assert "left out 13 paths that git ignores" in box.stderr and "no changes" in box.stderr


def test_a_folder_needs_no_repository_to_have_rules(box):
    make(box.top, {".gitignore": ".env\n", "sub/.gitignore": "own\n", "sub/.git": "gitdir: gone\n"})
    touch(box.top, ".env own sub/own sub/.env")
    assert box.send_names() == {".gitignore", "own", "sub", "sub/.gitignore", "sub/.git"}


def test_rules_from_above_the_workspace_apply_but_never_to_all_of_it(box):
    top = box.top
    make(top, {".gitignore": ".env\n/app/dist\n*.key\nscratch/\n", "home/.gitignore": "*\n"})
    for name in "app", "scratch/job", "home/job":
        touch(top / name, ".env dist/x main.c test.key")
    commit(top, "app/test.key")

    box.top = top / "app"
    assert box.send_names() == {"main.c", "test.key"}
    for box.top in top / "scratch/job", top / "home/job":
        assert box.send_names() == {"main.c", "dist", "dist/x"}


def test_each_worktree_submodule_and_nested_repository_has_its_own_rules(box, tmp_path_factory):
    origin = tmp_path_factory.mktemp("origin")
    make(origin, {".gitignore": "*.inner\n", "tracked.inner": ""})
    commit(origin, ".")
    make(origin, {".git/info/exclude": "private\n"})
    make(box.top, {".gitignore": "*.outer\nvendor\n"})
    git(box.top, "init")
    git(box.top, "submodule", "add", "--force", origin, "vendor/module")
    git(box.top, "clone", origin, "nested")
    git(origin, "worktree", "add", box.top / "linked")
    folders = "vendor/module", "nested", "linked"
    for name in folders:
        touch(box.top / name, "a.inner a.outer")
    touch(box.top, "linked/private vendor/stray")
    own = {".git", ".gitignore", "tracked.inner", "a.outer"}

    assert box.send_names() == {".git", ".gitignore", ".gitmodules", "vendor", *folders,
                                *(f"{name}/{each}" for name in folders for each in own)}
    box.top /= "linked"
    assert box.send_names() == own


def test_a_strangers_repository_is_read_and_runs_nothing(box):
    make(box.top, {".gitignore": "*.env\n", ".gitattributes": "* filter=own\n"})
    touch(box.top, "a.env tracked.env far/file")
    commit(box.top, "tracked.env", "far", ".gitattributes")
    git(box.top, "sparse-checkout", "set", "--sparse-index", "near")
    tree = git(box.top, "rev-parse", "HEAD:far").strip()
    (box.top / ".git/objects" / tree[:2] / tree[2:]).unlink()
    program = f"touch {box.top}/../outside/ran; false"
    for setting in {"core.fsmonitor": program, "core.pager": program, "filter.own.clean": program,
                    "core.sshCommand": program, "remote.origin.url": "ssh://host.invalid/x",
                    "remote.origin.promisor": "true", "core.worktree": "/"}.items():
        git(box.top, "config", *setting)
    if os.geteuid() == 0:  # nobody else can give files away
        subprocess.run(["chown", "-R", "12345", box.top], check=True)

    assert box.send_names() == {".git", ".gitignore", ".gitattributes", "tracked.env"}


def test_nothing_is_sent_if_git_cannot_tell(box):
    touch(box.top, "file")
    commit(box.top, "file")
    make(box.top, {".git/index": "damaged" * 20})
    assert "git says: bad signature" in box.tine.error(*box.arguments(), status=125)
    box.tine.environment["PATH"] = "/nowhere"
    assert "git" in box.tine.error(*box.arguments(), status=125).partition("work: ")[2]
    assert box.engine.requests["Vms.Lease"] == []


def test_patterns_include_what_is_ignored_and_exclude_anything(box):
    make(box.top, {".gitignore": ".env\ndeps/\nout/\n"})
    touch(box.top, ".env sub/.env deps/a/x deps/a/x.map deps/b/y out/z objects/1 #1 sub/objects")
    commit(box.top, "objects")
    options = ["--include=./.env", "--include=deps/a", "--exclude=*.map", "--exclude=objects/",
               "--exclude=#1", "--exclude=.git/hooks"]

    assert box.send_names(*options) == set(
        ".git .gitignore .env sub sub/objects deps deps/a deps/a/x".split())
    assert box.send(*options).keys() & {".git/objects", ".git/hooks"} == {".git/objects"}
    assert box.send_names("--include=*", "--exclude=.git") == {
        str(path.relative_to(box.top)) for path in box.top.rglob("*") if ".git" not in path.parts}
    for pattern in "!a", "a\nb", ".":
        assert "pattern" in box.tine.error(*box.arguments("--exclude", pattern), status=2)


def test_apply_leaves_what_was_not_sent_alone(box):
    make(box.top, {".gitignore": ".env\ndeps/\n*.o\n"})
    touch(box.top, ".env deps/old gone/.env gone/code")
    box.drops = ["gone"]
    box.additions = (file(".env") + folder("deps") + file("deps/old") + file("deps/new")
                     + file("deps/.git") + file("new.o"))

    assert box.apply() == {
        "deps/.git": "protected", "gone/code": "applied", "new.o": "applied", "gone": "protected",
        ".env": "protected", "deps": "protected", "deps/old": "protected", "deps/new": "protected"}
    assert describe(box.top) == {
        ".gitignore": ".env\ndeps/\n*.o\n", ".env": "host", "deps": False, "new.o": "guest",
        "deps/old": "host", "gone": False, "gone/.env": "host"}
    assert not box.was_kept()


RULES = b"*.key\n!test.key\n.env"


@pytest.mark.parametrize("parts", [
    [], file(".gitignore", b""), file(".gitignore", RULES + b"\n!.env\n"),
    file(".gitignore", RULES + b"x\n"), file(".gitignore", RULES + b"\n\0\n!.env"),
    file(".gitignore", b"!test.key\n.env"), link(".gitignore", "sub/code"), folder(".gitignore"),
    file("copy", b"") + link(".gitignore", "copy", "HARD_LINK"),
    file(".gitignore", RULES) + file("sub/.gitignore", "\ufeff!.env".encode()),
    file(".gitignore", RULES) + file("sub/.GitIgnore", b"!*"),
], ids=range(11))
def test_a_command_cannot_have_the_next_run_send_what_is_ignored(box, parts):
    make(box.top, {".gitignore": RULES})
    touch(box.top, ".env sub/.env sub/code")
    box.drops, box.additions = [".gitignore"], parts

    outcomes = box.apply()

    assert [outcomes[path] for path in outcomes if path != "copy"] == ["protected"]
    assert box.was_kept() == bool(parts)
    box.drops, box.additions = [], []
    assert box.send_names() - {"copy"} == {".gitignore", "sub", "sub/code"}


def test_rules_may_be_added_and_may_come_and_go_with_their_folder(box):
    make(box.top, {".gitignore": b"# old\n" + RULES, "gone/.gitignore": "*.o\n",
                   "stays/.gitignore": "own\n"})
    touch(box.top, ".env sub/.env stays/own")
    box.drops = [".gitignore", "gone", "stays"]
    box.additions = (file(".gitignore", b"*.o\r\n" + RULES + b"\n\n# new\nout/\n")
                     + file("sub/.gitignore", b"*.a") + folder("new")
                     + file("new/.gitignore", b"*\n!.gitignore\n"))

    assert [path for path, outcome in box.apply().items() if outcome != "applied"] == [
        "stays", "stays/.gitignore"]


def test_settings_that_git_reads_from_the_workspace_are_protected(box, tmp_path_factory):
    make(box.top, {"rules": ".env\n", "shared": "[include]\npath = local\n", "global": "*.key\n"})
    commit(box.top, ".")
    git(box.top, "config", "core.excludesFile", "rules")
    git(box.top, "config", "include.path", "../shared")
    settings = tmp_path_factory.mktemp("settings")
    (settings / "git").mkdir()
    (settings / "git/ignore").symlink_to(box.top / "global")
    box.tine.environment["XDG_CONFIG_HOME"] = str(settings)
    box.drops = ["rules", "shared", "global"]
    box.additions = file("rules") + file("shared") + file("local") + file("global")

    assert box.apply() == dict.fromkeys(["global", "local", "rules", "shared"], "protected")


@pytest.mark.parametrize("parts", [file("app"), link("app", "../outside")])
def test_a_folder_that_holds_what_was_not_sent_is_not_replaced(box, parts):
    make(box.top, {".gitignore": ".env\n", "app/deep/.env": "host"})
    box.drops, box.additions = ["app"], parts

    assert box.apply(status=125) == {"app": "conflict", "app/deep": "protected"}
    assert (box.top / "app/deep/.env").read_text() == "host" and box.was_kept()


def test_what_is_excluded_does_not_come_back_and_keeps_no_snapshot(box):
    touch(box.top, "old/cache/x .git/HEAD hook")
    (box.top / ".git/hook").symlink_to("../hook")
    box.drops = ["old"]
    box.additions = folder("cache") + file("cache/y") + file("new")

    stderr = box.tine(*box.arguments("--apply", "--exclude", "cache/"))[1]

    assert "added    cache/y  (not applied: it is excluded)" in stderr and not box.was_kept()
    assert not (box.top / "cache").exists() and (box.top / "old/cache/x").exists()

    box.engine.requests["Files.Upload"].clear()
    box.drops, box.additions = ["hook"], file("hook")
    box.tine(*box.arguments("--apply", "--exclude", ".git"))
    assert (box.top / "hook").read_text() == "host"


def test_logins_in_gits_own_files_are_not_sent(box, tmp_path_factory):
    touch(box.top, "file")
    commit(box.top, "file")
    git(box.top, "branch", "config")
    kept = {"remote.ssh.url": "ssh://git@example.com/a", "user.email": "a@example.com",
            "alias.odd": ' "a\\b"\n# c', "branch.key.merge": "refs/heads/key"}
    for setting in (kept | {
            "remote.origin.url": "https://me:SECRET@example.com/a.git",
            "remote.origin.pushurl": "https://SECRET@example.com/a.git?token=SECRET",
            "remote.other.url": "ssh://me:SECRET@example.com/a",
            "http.https://example.com/.extraheader": "AUTHORIZATION: basic SECRET",
            "url.https://x:SECRET@example.com/.insteadOf": "short:", "github.token": "SECRET",
            "credential.helper": "!echo password=SECRET", "sendemail.smtpPass": "SECRET"}).items():
        git(box.top, "config", *setting)
    with open(box.top / ".git/config", "a") as config:
        config.write("# token = SECRET\n[core]\n\tflag\n")
    line = "pull https://me:SECRET@example.com/a.git: Fast-forward\n"
    make(box.top, {".git/logs/HEAD": line * 2000, ".git/FETCH_HEAD": line, "sub/config": line,
                   "sub/.git": "gitdir: ../store\n"})
    for name in ".git/config.worktree", ".git/modules/a/config", "store/config":
        (box.top / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(box.top / ".git/config", box.top / name)
    before = describe(box.top / "store")

    sent = box.send("--apply")

    assert [path for path in sent if b"SECRET" in (sent[path] or b"")] == ["sub/config"]
    assert "no changes" in box.stderr and describe(box.top / "store") == before
    assert sent[".git/logs/HEAD"] == b"pull https://example.com/a.git: Fast-forward\n" * 2000
    copy = tmp_path_factory.mktemp("copy")
    make(copy, {path: data for path, data in sent.items() if data})
    assert git(copy, "rev-parse", "config") == git(box.top, "rev-parse", "HEAD")
    for key, value in (kept | {"remote.origin.url": "https://example.com/a.git",
                               "remote.other.url": "ssh://me@example.com/a"}).items():
        assert git(copy, "config", key) == value + "\n"
    assert git(copy, "config", "--bool", "core.flag") == "true\n"


def test_a_repository_called_logs_arrives_whole(box, tmp_path_factory):
    origin = tmp_path_factory.mktemp("origin")
    touch(origin, "file")
    commit(origin, "file")
    git(box.top, "init")
    git(box.top, "submodule", "add", origin, "services/logs")
    git(box.top, "clone", "--no-hardlinks", origin, "logs/refs/nested")
    files = {str(path.relative_to(box.top)): path.read_bytes()
             for path in box.top.rglob("*") if path.is_file() and path.name != "config"}
    reflog = ".git/modules/services/logs/logs/HEAD"
    make(box.top, {reflog: "one\n\0\0pull https://me:SECRET@example.com/a\n\0"})

    sent = box.send()

    assert {path: sent[path] or b"" for path in files} == files | {
        reflog: b"one\n\0\0pull https://example.com/a\n\0"}
