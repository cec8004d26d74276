"""What Tab offers, and the man pages. Both are made from the table of verbs."""

import re
import subprocess

import pytest

from scripted_engine import BUILD, ROOT


@pytest.fixture
def named(engine):
    engine["Vms.List"] = {
        "vms": [{"name": "web"}, {"name": "dev"}, {"name": "w $(reboot)"}],
        "snapshots": [{"name": "warm"}], "images": [{"name": "base"}],
        "recordings": [{"name": "race"}],
    }


def offers(tine, line):
    paths, *lines = tine("__complete", line)[0].splitlines()
    return [line.split()[0] for line in lines] + [f"<{paths}>"] * (paths != "none")


def test_each_place_is_offered_what_fits_there(tine, named):
    expected = {
        "sna": "snapshot", "pro": "proc", "proc l": "ls logs", "help fo": "fork forward",
        "suspend ": "web dev", "suspend web d": "dev", "--json snapshot w": "web",
        "snapshot web ": "", "rollback web ": "warm", "replay ": "race",
        "fork ": "web dev warm base race", "fork -n 2 w": "web warm", "fork -n ": "",
        "inspect vm/w": "vm/web", "ls s": "snapshots steps", "create --me": "--memory",
        "create --accel ": "kvm tcg", "create --accel=t": "tcg", "export web --base b": "base",
        "exec -itw /tmp w": "web", "exec web -- w": "", "exec web ls --": "",
        "cp w": "web: <files>", "export web -o ": "<files>", "cp 'open ": "<files>",
        "image build --context ": "<folders>", "xyzzy ": "",
    }
    assert {line: " ".join(offers(tine, f"tine {line}")) for line in expected} == expected


def test_completion_starts_no_engine(tine, home):
    assert tine("__complete", "tine suspend ") == ("none\n", "")
    assert not home.exists()


def test_tab_in_bash(tine, named, terminal, home):
    settings = {"PATH": str(home.parent), "PS1": "ready>", "HISTFILE": "", "INPUTRC": "/dev/null",
                "PROMPT_COMMAND": f"source '{ROOT}/packaging/completion/tine.bash'"}
    shell = subprocess.Popen(
        ["/bin/bash", "--norc"], env=tine.environment | settings, cwd=home.parent,
        start_new_session=True,
        stdin=terminal.device, stdout=terminal.device, stderr=terminal.device)
    tine.started.append(shell)
    terminal.expect(b"ready>")
    terminal.type(b"tine susp\td\t--js\t.")
    terminal.expect(b"tine suspend dev --json .")
    terminal.type(b"\x15tine cp we\t/root ho\t.")
    terminal.expect(b"web:/root home/.")


def test_every_verb_has_a_man_page_with_its_options_and_example(tine):
    def read(name):
        text = (BUILD / "packaging/man1" / f"{name}.1").read_text()
        return text.replace("\\-", "-").replace("\\(aq", "'")

    index = read("tine")
    for verb in tine.verbs():
        name = "-".join(["tine", *verb.split()])
        assert f"{name} (1)" in index
        assert set(re.findall(r"--[a-z-]+", tine("help", *verb.split())[0])) \
            == set(re.findall(r"--[a-z-]+", read(name)))
        assert f"tine {verb}" in read(name).partition("EXAMPLE")[2]
