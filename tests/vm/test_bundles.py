"""export, verify and import, between homes that share nothing."""
import json
import os
import subprocess
import types

import pytest

from harness import MIB, Tine, disposable_home


@pytest.fixture(scope="module")
def sent(shared_home, tmp_path_factory):
    """Two snapshots of a VM that has a policy, and their bundles: the second without the first."""
    tine, folder = shared_home, tmp_path_factory.mktemp("bundles")
    tine.run("secret", "set", "BUNDLED", input="never-in-a-bundle")
    vm = tine.create("--name", "sender", "--allow", "example.com", "--pcap", "-l", "case=7",
                     "--secret", "BUNDLED@example.com")
    vm.start_memo()
    vm.memo("one")
    vm.exec("echo unsynced > /root/note; getent hosts denied.example.org", status=None)
    tine.snapshot(vm, "--name", "first")
    vm.memo("two")
    tine.snapshot(vm, "--name", "second")
    sent = types.SimpleNamespace(
        first=folder / "first.tine", second=folder / "second.tine",
        export=tine.run("export", "first", "-o", folder / "first.tine"),
        summary=tine.json("export", "second", "-o", folder / "second.tine", "--base", "first"),
        audit=tine.json("audit", "second"),
        capture=tine.run("audit", "second", "--pcap", "-", text=False).stdout,
        not_a_vm=tine.refuses("export", "sender", "-o", folder / "vm.tine"))
    tine.clear()
    tine.run("secret", "rm", "BUNDLED")
    return sent


def last_error(tine, *arguments):
    """Progress may come before it."""
    return tine.run(*arguments, status=1).stderr.splitlines()[-1]


def test_export_says_what_is_inside(sent):
    assert sent.export.stdout.strip() in sent.export.stderr
    for word in "first", "memory", "disk", "kernel", "audit", "capture", "credentials":
        assert word in sent.export.stderr
    assert sent.summary["base_name"] == "first"
    assert sent.summary["lineage"][0]["name"] == "first"
    assert sent.summary["size_bytes"] == sent.second.stat().st_size < 8 * MIB
    assert sent.first.stat().st_mode & 0o777 == 0o600
    assert "only the VM" in sent.not_a_vm
    assert sorted(sent.first.parent.iterdir()) == [sent.first, sent.second]


def test_verify_needs_no_engine(sent, tmp_path):
    tine = Tine(tmp_path / "none")
    root_hash = sent.export.stdout.strip()

    assert tine.run("verify", sent.first, "--expect", root_hash).stdout.strip() == root_hash
    piped = tine.run("verify", "--json", "-", input=sent.second.read_bytes(), text=False)
    assert json.loads(piped.stdout) == sent.summary
    assert "not the one" in tine.refuses("verify", sent.second, "--expect", root_hash)
    assert "64 hexadecimal" in tine.refuses("verify", sent.second, "--expect", "ab", status=2)
    assert "not a bundle" in tine.refuses("verify", __file__)
    assert not tine.home.exists()


def test_an_empty_home_starts_what_it_imports_and_is_not_changed_by_a_bad_bundle(sent, tmp_path):
    whole = sent.first.read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-100])
    (tmp_path / "altered").write_bytes(whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:])
    with disposable_home(None) as tine:
        empty_bytes = tine.json("engine start")["store_bytes"]
        for name in "cut", "altered":
            assert "cut short or altered" in last_error(tine, "import", tmp_path / name)
        assert "import that first" in last_error(tine, "import", sent.second)
        assert tine.json("engine status")["store_bytes"] == empty_bytes
        assert tine.names("snapshots") == []

        assert tine.run("import", sent.first, "--name", "renamed").stdout == "renamed\n"
        imported = tine.json("import", sent.second, "--expect", sent.summary["root_hash"])
        assert "in use" in last_error(tine, "import", sent.second)
        tine.run("rm", "renamed")
        vm = tine.create("second")

        assert vm.memo() == ["one", "two"]
        assert vm.output("cat /root/note; echo ${BUNDLED-unset}") == "unsynced\nunset"
        assert vm.inspect()["policy"] == {"allow": [], "secrets": [], "pcap": False}
        assert (imported["name"], imported["labels"]) == ("second", {"case": "7"})
        assert tine.json("audit", "second") == sent.audit
        assert tine.run("audit", "second", "--pcap", "-", text=False).stdout == sent.capture
        assert {event["vm_name"] for event in tine.json("audit", vm)} == {vm.name}

        # Passed on, it has the same hash, though it now holds everything.
        with tine.spawn("export", "second", "-o", "-", stderr=subprocess.DEVNULL) as export:
            verify = tine.spawn("verify", "--json", "-", stdin=export.stdout)
            passed_on = json.loads(verify.communicate()[0])
        assert (passed_on["root_hash"], passed_on["base_name"]) == (sent.summary["root_hash"], "")


def test_a_bundle_takes_a_built_in_name_only_when_told(tine, tmp_path):
    tine.snapshot(tine.create(), "--name", "build")
    tine.run("export", "snapshot/build", "--base", "snapshot/build", "-o", tmp_path / "bundle")

    assert "built-in" in last_error(tine, "import", tmp_path / "bundle")
    other = tine.json("import", tmp_path / "bundle", "--name", "other", "--label", "from=afar")
    assert (other["name"], other["labels"]) == ("other", {"from": "afar"})


def test_an_interrupted_export_leaves_nothing(tine, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with tine.spawn("export", "image/base", "-o", tmp_path / "pipe") as export:
        with open(tmp_path / "pipe", "rb") as pipe:
            assert pipe.read(12) == b"tine bundle\n"
    assert export.returncode != 0
    assert "No such file" in tine.refuses("export", "image/base", "-o", tmp_path / "no/such")
    assert [path.name for path in tmp_path.iterdir()] == ["pipe"]
