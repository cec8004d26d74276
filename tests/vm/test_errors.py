"""What cannot be done gets one clear line, and leaves nothing behind."""
import os
import pathlib
import re
import shutil
import tempfile

import pytest

from harness import Tine, disposable_home

REFUSALS = [
    ("snapshot nobody", "no VM named 'nobody'"),
    ("fork nobody", "no VM or snapshot named 'nobody'"),
    ("create nothing", "no snapshot or image named 'nothing'"),
    ("create main", "only the VM of that name"),
    ("rollback main nothing", "no snapshot named 'nothing'"),
    ("rm nobody", "'nobody'"),
    ("create --name main", "'main' is in use"),
    ("fork main --name asleep", "'asleep' is in use"),
    ("snapshot main --name kept", "'kept' is in use"),
    ("create --name ../up", "cannot be a name"),
    ("fork main --prefix a,b", "cannot be a name"),
    ("snapshot main --label a,b=c", "cannot be a label's key"),
    ("resume main", "already running"),
    ("suspend asleep", "it is suspended"),
    ("stop asleep", "it is suspended"),
    ("rm main", "--force"),
    ("create --memory 1M", "cannot have 1M of memory"),
    ("create --memory 1000G", "this host has"),
    ("create --memory 500000000", "whole MiB"),
    ("create --cpus 1000", "cannot have 1000 CPUs"),
    ("create --disk 1G", "can only grow"),
    ("create --disk 5T", "cannot have 5T of disk"),
    ("create kept --memory 2G", "--cold"),
    ("fork main -n 100000", "at most 1000"),
]


def test_refusals_name_their_cause_and_leave_nothing(tine, vm):
    tine.snapshot(vm, "--name", "kept")
    tine.run("suspend", *tine.fork(vm, "--name", "asleep"))
    before = tine.inventory()

    for command, cause in REFUSALS:
        assert cause in tine.refuses(*command.split()), command

    assert tine.inventory() == before
    assert vm.output("echo alive") == "alive"


@pytest.mark.parametrize("program, package", [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("mmdebstrap", "mmdebstrap"),
])
def test_a_missing_program_is_named_with_its_package(tmp_path, program, package):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in {*os.listdir("/usr/bin"), *os.listdir("/usr/sbin")} - {program}:
        if path := shutil.which(name, path="/usr/bin:/usr/sbin"):
            (programs / name).symlink_to(path)
    tine = Tine(tmp_path / "home", PATH=str(programs))

    try:
        error = tine.run("create", status=1).stderr.splitlines()[-1]
        diagnosis = tine.run("doctor", status=1).stdout
        assert tine.inventory()["entries"] == [[], [], []]
        runtime = (tine.home / "run").resolve()
    finally:
        tine.run("engine", "stop")

    assert f"{program} is not on PATH; install the package {package}" in error
    assert f"install the package {package}" in diagnosis
    assert not runtime.exists() and list(tine.home.glob("scratch/*")) == []


@pytest.mark.unsanitized  # libvirt leaks the path of a root in which its driver fails to start
def test_why_libvirt_did_not_start_is_said_every_time(seed, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/qemu.conf").write_text('user = "no-such-user"\n')

    with disposable_home(seed, TINE_LIBVIRT_URI=f"qemu:///embed?root={tmp_path}") as tine:
        for _ in range(2):
            assert "no-such-user" in tine.run("create", status=1).stderr


def test_doctor_names_the_fix_for_a_replaced_and_incomplete_installation(tmp_path):
    shutil.copy(Tine.programs / "tine", tmp_path)
    shutil.copy(Tine.programs / "tined", tmp_path)
    with disposable_home() as tine:
        tine.program = tmp_path / "tine"
        tine.run("engine", "start")
        (tmp_path / "tined").unlink()
        diagnosis = tine.run("doctor", status=1).stdout

    assert re.search("^problem +installation .* is missing .*; reinstall Tine$", diagnosis, re.M)
    assert re.search("^warning +engine .*; run 'tine engine stop'", diagnosis, re.M)


def test_a_qemu_that_is_too_old_is_refused_by_its_version(seed):
    """It is the host's QEMU, but for its version and the option that older ones lack."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        qemu = pathlib.Path(folder, "qemu-system-x86_64")
        qemu.write_text('#!/bin/sh\ncase "$*" in\n'
                        "--version) echo 'QEMU emulator version 6.2.0 (Debian 1:6.2)'; exit;;\n"
                        "*stream,*) exit 1;;\n"
                        f'esac\nexec {shutil.which(qemu.name)} "$@"\n')
        qemu.chmod(0o755)
        with disposable_home(seed, PATH=f"{folder}:{os.environ['PATH']}") as tine:
            for command in "doctor", "create":
                result = tine.run(command, status=1)
                assert "QEMU 6.2.0 is too old; Tine needs 7.2.0" in result.stdout + result.stderr
