"""Help and wrong usage, neither of which needs or starts an engine."""

import re
import shlex
import subprocess

import pytest

from scripted_engine import ROOT


def test_every_verb_has_help_with_an_example(tine, home):
    for verb in tine.verbs():
        text, _ = tine("help", *verb.split())
        assert text.startswith(f"Usage: tine {verb} ")
        assert f"tine {verb}" in text.partition("Example:")[2]
        assert max(map(len, text.splitlines())) <= 100
        assert tine(*verb.split(), "--help")[0] == text
    assert not home.exists()


def test_the_reference_has_every_verb_and_option(tine):
    reference = (ROOT / "docs/cli.md").read_text()
    for verb in tine.verbs():
        assert f"`{verb}" in reference
        for option in re.findall(r"^ .{5}(--[a-z-]+)", tine("help", *verb.split())[0], re.M):
            assert option in reference


def test_version(tine):
    assert re.fullmatch(r"tine \d+\.\d+\.\d+\n", tine("--version")[0])


def test_no_verb_is_wrong_usage(tine):
    assert tine(status=2) == ("", tine("--help")[0])


@pytest.mark.parametrize("line, complaint", [
    ("snapshto web", "did you mean 'snapshot'?"),
    ("frok web", "did you mean 'fork'?"),
    ("list", "did you mean 'ls'?"),
    ("engin stop", "did you mean 'engine'?"),
    ("proc log web 1", "did you mean 'proc logs'?"),
    ("help frok", "did you mean 'fork'?"),
    ("xyzzy", "see 'tine help'"),
    ("proc", "proc needs a verb"),
    ("create --mem 1G", "create has no option --mem (did you mean --memory?)"),
    ("fork web --prefx a", "did you mean --prefix?"),
    ("ls -z", "ls has no option -z; see"),
    ("create --memory", "--memory needs a value"),
    ("create --name ''", "--name needs a value"),
    ("create --memory 99999999999999T", "--memory: '99999999999999T' is too large"),
    ("create --cpus 0", "--cpus: '0' is not a whole number"),
    ("create --accel xen", "neither kvm nor tcg"),
    ("create --cold=no", "--cold takes no value"),
    ("create --label team", "'team' is not KEY=VALUE"),
    ("create a b", "unexpected argument 'b'"),
    ("create ''", "an argument is empty"),
    ("fork web -n -1", "-n: '-1' is not a whole number"),
    ("fork web -n 2 --name a", "--name is for a single fork"),
    ("rollback web", "rollback needs VM SNAPSHOT"),
    ("rm", "needs either REF... or --label"),
    ("rm web --label a=b", "needs either REF... or --label"),
    ("rm web --snapshots", "--snapshots goes with --label"),
    ("ls disks", "'disks' is not vms"),
    ("exec web", "exec needs VM -- CMD..."),
    ("exec web --timeout soon -- true", "'soon' is not a duration"),
    ("exec web -di -- cat", "cannot have -i"),
    ("proc kill web one", "'one' is not an id"),
    ("proc kill web 1 --signal LOUD", "'LOUD' is not a signal"),
    ("cp a ./b:c", "one side must be VM:PATH"),
    ("forward web 65536", "'65536' is not a port"),
    ("forward web 80 --listen nowhere", "'nowhere' is not PORT"),
    ("'\x1b[2J\n'", r"'\x1b[2J\n' is not a verb"),
])
def test_wrong_usage_is_one_line_and_starts_nothing(tine, home, line, complaint):
    assert complaint in tine.error(*shlex.split(line), status=2)
    assert not home.exists()


@pytest.mark.parametrize("line", ["ls", "engine stop", "rm a b"])
def test_a_remote_engine_needs_a_token(tine, home, line):
    tine.environment["TINE_HOST"] = "engine.invalid:7070"
    assert "TINE_HOST is set, but TINE_TOKEN is not" in tine.error(*line.split())
    assert not home.exists()


def test_output_that_cannot_be_written_is_a_failure(tine):
    with open("/dev/full", "w") as full:
        assert tine.start("help", stdout=full).wait() == 1


def test_links_none_of_the_engines_libraries(tine):
    libraries = subprocess.check_output(["ldd", tine.program], text=True)
    assert "nghttp2" in libraries
    assert not re.search("libvirt|guestfs|lmdb|libarchive", libraries)
