"""tine run. What a guest that lies can send is in tests/cli/test_cli_sandbox.py."""
import json
import os
import signal

import pytest

import guides
from harness import disposable_home, kill, wait_for


def make(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def read(top):
    return {str(path.relative_to(top)): path.read_text()
            for path in top.rglob("*") if path.is_file() and not path.is_symlink()}


def start(tine, workspace, script, *options):
    """Returns when the script has run. The command ends once it is sent a line."""
    run = tine.spawn("run", "--workspace", workspace, "-i", *options, "--",
                     "bash", "-ec", f"{script}\necho waiting >&2; read")
    assert run.stderr.readline() == b"waiting\n"
    return run


def test_the_guide_is_true(tine, tmp_path):
    with guides.reading("docs/sandbox.md", tine, tmp_path) as reader:
        reader.follow()
    assert tine.names() == []


def test_every_kind_of_change_comes_back_and_the_status_too(tine, tmp_path):
    make(tmp_path, dict.fromkeys(
        ["same", "touched", "edited", "tool", "gone/deep/file", "was-file", "was-folder/x"], "old"))
    script = r"""
        id -un; echo "$WORD|$1|$PWD"; cd ..
        touch touched; printf new > edited; touch -r same edited; chmod 4755 tool
        ln same twin; ln -s /etc/passwd link; mkfifo fifo; rm -r gone was-file was-folder
        mkdir -p was-file .github/workflows; printf 1 > was-file/x; printf 2 > was-folder
        printf 3 > .github/workflows/ci.yml; printf 4 > $'odd\n\xff'; chmod 500 was-file
        exit 2"""

    result = tine.run("run", "base", "--workspace", tmp_path, "--apply", "--json", "-u", "nobody",
                      "-e", "WORD=hi", "-w", "gone", "--", "bash", "-ec", script, "-", "", status=2)

    report = json.loads(result.stdout)
    assert result.stderr == "nobody\nhi||/workspace/gone\n"
    assert (report["status"], report["snapshot"]) == (2, "")
    assert {each["outcome"] for each in report["changes"]} == {"applied"}
    assert [each["path"] for each in report["changes"] if each["change"] == "changed"] == [
        "edited", "tool", "was-file", "was-folder"]
    assert [(each["path"], each["script"]) for each in report["changes"] if each["script"]] == [
        (".github/workflows/ci.yml", "ci")]
    assert read(tmp_path) == {
        "same": "old", "touched": "old", "edited": "new", "tool": "old", "twin": "old",
        "was-file/x": "1", "was-folder": "2", ".github/workflows/ci.yml": "3", "odd\n\udcff": "4"}
    assert [(tmp_path / name).stat().st_mode & 0o7777 for name in ("tool", "was-file")] == [
        0o755, 0o500]
    assert os.readlink(tmp_path / "link") == "/etc/passwd" and (tmp_path / "fifo").is_fifo()
    assert not (tmp_path / "gone").exists()
    assert tine.names() == []


def test_what_the_host_changed_meanwhile_stays_and_the_rest_is_kept(tine, tmp_path):
    make(tmp_path, dict.fromkeys(["both", "doomed", "dropped", "guest", "host", "full/a"], "old"))
    make(tmp_path, {"case": "old"})
    script = """for f in both dropped guest new; do printf guest > $f; done
                rm -r doomed full; mv case CASE"""
    with start(tine, tmp_path, script, "--apply", "--json") as run:
        times = (tmp_path / "both").stat()
        edits = dict.fromkeys(["both", "doomed", "host", "new", "full/b"], "own")
        make(tmp_path, edits)
        os.utime(tmp_path / "both", ns=(times.st_atime_ns, times.st_mtime_ns))
        (tmp_path / "dropped").unlink()
        (tmp_path / "CASE").hardlink_to(tmp_path / "case")  # as where case does not count
        stdout, stderr = run.communicate(b"\n")

    report = json.loads(stdout)
    assert run.returncode == 125 and b"6 of the changes could not be applied" in stderr
    assert [each["path"] for each in report["changes"] if each["outcome"] == "conflict"] == [
        "both", "case", "doomed", "dropped", "full", "new"]
    assert read(tmp_path) == edits | {"guest": "guest", "case": "old", "CASE": "old"}
    tine.run("cp", f"{report['snapshot']}:/workspace/both", tmp_path)
    assert (tmp_path / "both").read_text() == "guest"


def test_a_timeout_is_124_and_the_changes_are_still_listed(tine, tmp_path):
    result = tine.run("run", "--workspace", tmp_path, "--timeout", "1ms", "--", "sleep", "infinity",
                      status=124)
    assert result.stderr.endswith("tine: no changes\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_cut_short_leaves_nothing(tine, tmp_path, number):
    before = tine.inventory()
    with start(tine, tmp_path, "echo > new", "--apply") as run:
        run.send_signal(number)
        assert run.wait() == -number
    wait_for(lambda: tine.inventory() == before)
    assert list(tmp_path.iterdir()) == []


def test_the_next_engine_removes_the_vm_that_a_killed_one_had_leased(tine, tmp_path):
    before = tine.inventory()
    with start(tine, tmp_path, "") as run:
        kill(tine.engine_pid())
        assert run.wait() == 125 and b"proc logs" not in run.stderr.read()
    assert tine.inventory() == before


def test_doctor_says_that_git_is_missing(tmp_path):
    with disposable_home(PATH=str(tmp_path)) as tine:
        findings = json.loads(tine.run("doctor", "--json", status=1).stdout)

    [finding] = [each for each in findings if each["subject"] == "git"]
    assert finding["verdict"] == "problem" and "'tine run'" in finding["detail"]
