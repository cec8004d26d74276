"""Built-in images after an upgrade. A copy of the engine has one word of its recipes changed."""
import pathlib
import re
import shutil
import subprocess

import pytest

from harness import BUILD

OLD_WORDS, NEW_WORDS = b"blacklist powernow_k8", b"blacklist upgraded_k8"


@pytest.fixture
def upgrade(own_home, tmp_path):
    def install(settings):
        own_home.run("engine", "stop")
        for program in filter(pathlib.Path.is_file, BUILD.glob("tine*")):
            shutil.copy(program, tmp_path)
        engine = (BUILD / "tined").read_bytes()
        assert OLD_WORDS in engine
        (tmp_path / "tined").write_bytes(engine.replace(OLD_WORDS, NEW_WORDS))
        (own_home.home / "tine.conf").write_text(settings)
        own_home.program = tmp_path / "tine"
    return install


def finding(tine):
    [found] = [each for each in tine.json("doctor") if each["detail"].startswith("'base' ")]
    return found["verdict"], found["detail"]


def image_id(tine):
    return tine.json("inspect", "image/base")["id"]


def test_an_image_that_cannot_be_built_again_stays_in_use(own_home, upgrade, sdk):
    tine = own_home
    old = image_id(tine)
    assert re.fullmatch(r"'base' is \d days? old", finding(tine)[1])
    upgrade("debian-mirror = file:/nonexistent\n")
    assert "recipe has changed" in finding(tine)[1]

    vms = [tine.create(), tine.create("base")]

    assert all(vm.inspect()["image_id"] == old for vm in vms)
    assert (tine.home / "engine.log").read_text().count("outdated image") == 1
    verdict, detail = finding(tine)
    assert verdict == "warning" and "tine image update base" in detail and "nonexistent" in detail
    assert "debian-mirror" in tine.run("image", "update", "base", status=1).stderr
    with sdk.Client(home=tine.home) as client, pytest.raises(sdk.TineError, match="not a built-in"):
        client.update_image("app")
    assert image_id(tine) == old


@pytest.mark.suite("slow")
def test_new_vms_get_a_changed_recipe_and_old_ones_are_unharmed(own_home, upgrade, tmp_path):
    tine = own_home
    old = tine.create()
    old.start_memo()
    old.memo("kept")
    snapshot = tine.snapshot(old)
    old_name = f"base-{image_id(tine)[:6]}"
    tine.run("export", snapshot, "--base", "base", "-o", tmp_path / "bundle")
    mirrors = subprocess.run(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"],
        check=True, capture_output=True, text=True).stdout.split()
    upgrade(f"debian-mirror = {' '.join(dict.fromkeys(mirrors))}\n")

    new = tine.create()

    assert NEW_WORDS.decode() in new.output("cat /etc/modprobe.d/tine.conf")
    assert sorted(tine.names("images")) == ["base", old_name]
    assert finding(tine) == ("ok", "'base' is 0 days old")
    tine.run("gc")
    tine.run("import", tmp_path / "bundle", "--name", "imported")
    for vm in old, tine.create(snapshot), tine.create("imported"):
        assert vm.memo() == ["kept"]
        assert OLD_WORDS.decode() in vm.output("cat /etc/modprobe.d/tine.conf")
    tine.run("fsck")
