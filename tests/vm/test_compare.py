"""diff, and cp from a snapshot. The tests of one VM's history share it."""
import contextlib
import os
import pty
import re
import signal
import socket
import subprocess
import types

import pytest

from faults import Faults
from harness import kill, wait_for

ATTRIBUTES = r"""
attribute() {  # FILE NAME HEX, through setxattr()
    perl -e 'syscall(188, @ARGV[0, 1], $v = pack("H*", $ARGV[2]), length $v, 0) && die $!' "$@"
}
"""
BEFORE = ATTRIBUTES + r"""
mkdir -p /opt/shared; cd /opt; touch program noted same; mknod device c 1 3
attribute noted user.old 01; attribute noted user.note 01; attribute same user.note 01
mkdir -p /src/{gone,kept,.git,to-file} && cd /src
seq 100 > text; printf 'no newline' > tail; seq 9 > gone/file; : > was-empty; : > gone/empty
echo same > touched; echo same > rewritten; echo aaaa > disguised; echo run > script
echo owned > owned; echo file > to-link; echo file > to-folder; echo in > to-file/in
ln -s text link; ln -s text from-link; echo old > .git/index
head -c 300000 /dev/urandom > binary; cp binary gone/binary; truncate -s 1T /srv/sparse
echo old > 'with space'; echo old > $'odd\n\e[2J\xff"\\'; echo old > /dev/shm/note
sync; echo unsynced > kept/late
"""
CHANGES = ATTRIBUTES + r"""
cd /opt; attribute program security.capability 0100000200200000000000000000000000000000
attribute shared system.posix_acl_default 0200000001000700ffffffff04000500ffffffff20000500ffffffff
rm noted device; touch noted; attribute noted user.note 02; attribute noted $'user.\e' 01
mknod device c 1 5
cd /src; sed -i s/50/fifty/ text; printf 'still none' > tail; rm -r gone; echo full > was-empty
touch touched; cp rewritten new-copy; mv new-copy rewritten; chmod +x script; chown 7:8 owned
touch -r disguised /run/time; echo bbbb 1<> disguised; touch -r /run/time disguised
ln -sf text to-link; rm to-folder from-link; mkdir to-folder; echo in > to-folder/in
rm -r to-file; echo file > to-file; echo file > from-link; ln -sf tail link; echo new > .git/index
printf '\0\1' | dd of=binary bs=1 seek=200000 conv=notrunc status=none; printf '\0new' > new-binary
: > 'new empty'; printf '\e[31mred\r\n' > é; echo new | tee 'with space' odd* /dev/shm/note
printf x | dd of=/srv/sparse bs=1 seek=500G conv=notrunc status=none
"""
ODD = os.fsdecode(b'odd\n\x1b[2J\xff"\\')
EXPECTED = {
    "added": {"new empty", "new-binary", "to-folder/in", "é"},
    "removed": {"gone", "gone/binary", "gone/empty", "gone/file", "to-file/in"},
    "changed": {".git/index", "binary", "disguised", "from-link", "link", ODD, "owned", "script",
                "tail", "text", "to-file", "to-folder", "to-link", "was-empty", "with space"},
}
ATTRIBUTE_LINES = [
    "changed  file     /opt/device  (character 1:3 to character 1:5)",
    r"changed  file     /opt/noted  (user.\x1b added)  (user.note changed)  (user.old removed)",
    "changed  file     /opt/program  (security.capability added)",
    "changed  file     /opt/shared/  (system.posix_acl_default added)",
]
SERVER = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => q(%s))" \
         " or die; open F, q(>/run/up); sleep'"


@pytest.fixture(scope="module")
def history(shared_home):
    """`main` has changed since `before`, and written none of that to its disk."""
    tine = shared_home
    vm = tine.create("--name", "main")
    vm.exec("sysctl -q vm.dirty_writeback_centisecs=0; mount -o remount,commit=3600 /;" + BEFORE)
    sleeper = vm.detach("exec sleep 1001")
    wait_for(lambda: vm.succeeds("pgrep -x sleep"))
    tine.snapshot(vm, "--name", "before")
    tine.run("proc", "kill", vm, sleeper)
    vm.detach("exec " + SERVER % "127.0.0.1:8123")
    vm.exec(CHANGES + "until [ -e /run/up ]; do sleep 0.1; done", text=False)
    inventory = tine.inventory()
    yield types.SimpleNamespace(tine=tine, vm=vm, inventory=inventory)
    tine.clear()


def changes_below(difference, folder):
    found = {}
    for file in difference["files"]:
        if file["path"].startswith(folder):
            found.setdefault(file["change"], set()).add(file["path"].removeprefix(folder))
    return found


def read_tree(top):
    """What git keeps of each file."""
    return {str(path.relative_to(top)): os.readlink(path) if path.is_symlink()
            else (path.read_bytes(), path.stat().st_mode & 0o100)
            for path in top.rglob("*")
            if (path.is_symlink() or path.is_file()) and ".git" not in path.parts}


def test_a_diff_finds_every_change_and_disturbs_neither_side(history):
    tine, vm = history.tine, history.vm

    difference = tine.json("diff", "before", vm)

    assert changes_below(difference, "/src/") == EXPECTED
    assert changes_below(difference, "/srv/") == {"changed": {"sparse"}}
    assert not changes_below(difference, "/usr/") and not changes_below(difference, "/dev/")
    files = {file["path"]: file for file in difference["files"]}
    disguised = files["/src/disguised"]
    assert disguised["before"] == disguised["after"] and disguised["content_differs"]
    assert [files["/src/owned"][side]["uid"] for side in ("before", "after")] == [0, 7]
    assert changes_below(difference, "/opt/") == {
        "changed": {"device", "noted", "program", "shared"}}
    assert files["/opt/program"]["attributes"] == [
        {"name": "security.capability", "change": "added"}]
    assert files["/opt/device"]["device_after"] == "character 1:5"
    processes = {(each["change"], each["command"].split()[0]) for each in difference["processes"]}
    assert {("removed", "sleep"), ("added", "perl")} <= processes
    assert not any("tine" in command or "init" in command for _, command in processes)
    assert difference["ports"] == [
        {"change": "added", "protocol": "tcp", "address": "127.0.0.1", "port": 8123}]
    assert 0 < difference["memory_bytes"] < vm.inspect()["machine"]["memory_bytes"] / 4

    assert tine.inventory() == history.inventory
    assert vm.output("ps -o stat= -C perl").startswith("S")
    assert int(vm.output("awk '/^Dirty/ {print $2}' /proc/meminfo")) > 0


def test_git_applies_a_patch_to_a_copy_from_the_snapshot(history, tmp_path):
    tine, vm = history.tine, history.vm
    tine.run("cp", "before:/src", tmp_path / "old")
    tine.run("cp", f"{vm}:/src", tmp_path / "new")
    assert (tmp_path / "old/kept/late").read_text() == "unsynced\n"
    assert read_tree(tmp_path / "old") != read_tree(tmp_path / "new")

    patch = tine.run("diff", "before", vm, "--patch", "--", "/src", text=False).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path / "old", check=True)

    assert read_tree(tmp_path / "old") == read_tree(tmp_path / "new")
    assert b"-50\n+fifty\n" in patch and len(patch) < 400_000
    assert tine.inventory() == history.inventory


def test_nothing_from_a_guest_reaches_a_terminal_unescaped(history):
    tine, vm = history.tine, history.vm
    listed = tine.run("diff", "before", vm, "--", "/dev/shm", os.fsencode(f"/src/{ODD}")).stdout
    assert "changed  file     /dev/shm/note\n" in listed
    assert "changed  file     /src/odd\\n\\x1b[2J\\xff" in listed

    ours, theirs = pty.openpty()
    client = tine.spawn("diff", "before", vm, "--patch", "--", "/src/é", stdout=theirs)
    assert client.communicate() == (None, b"")
    shown = os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b'+++ "b/\\303\\251"' in shown and b"+\\x1b[31mred" in shown and b"\x1b" not in shown


def test_a_snapshot_is_copied_into_a_vm_and_mistakes_are_named(history):
    tine, vm = history.tine, history.vm
    tine.run("cp", "snapshot/before:/src/gone", f"{vm}:/root")
    assert vm.output("cat /root/gone/file").split() == list("123456789")

    assert "No such file" in tine.refuses("cp", "before:/nowhere", f"{vm}:/root")
    assert "neither has '/nowhere'" in tine.refuses("diff", "before", vm, "--", "nowhere")
    assert "'nobody'" in tine.refuses("diff", "before", "nobody")
    assert "--json" in tine.refuses("diff", "before", vm, "--patch", "--json", status=2)
    assert tine.inventory() == history.inventory


@pytest.fixture
def liar(history):
    """A suspended VM that hides its /src, and has a write there that is not synced."""
    tine = history.tine
    [liar] = tine.fork(history.vm)
    liar.exec(ATTRIBUTES + "cd /src/kept; truncate -s 4M late; attribute late user.note 01;"
              "echo end >> late; truncate -s 8M late;"
              "ln -s /src/kept /root/way; ln -s way/late /root/late;"
              "sync; echo unsynced > /src/secret;"
              " mount -t tmpfs none /src")
    tine.run("suspend", liar)
    yield liar
    assert liar.state() == "suspended"
    tine.run("rm", liar)
    assert tine.inventory()["files"] == history.inventory["files"]


def test_disk_only_needs_no_guest_and_sees_only_what_was_synced(liar):
    result = liar.tine.run("diff", "before", liar, "--disk-only", "--", "/src", "/opt")

    lines = result.stdout.splitlines()
    assert [line for line in lines if "/opt" in line] == ATTRIBUTE_LINES
    assert "changed  file     /src/disguised" in lines and "removed  file     /src/gone/" in lines
    assert "changed  file     /src/script  (mode 644 to 755)" in lines
    assert any(line.startswith("added    file     /src/kept/late") for line in lines)
    assert len(lines) == sum(map(len, EXPECTED.values())) + len(ATTRIBUTE_LINES) + 2
    assert "unsynced writes are not seen" in result.stderr


@pytest.mark.suite("slow")
def test_a_copy_from_the_disk_alone_follows_links_and_keeps_holes(liar, tmp_path):
    copied = liar.tine.run("cp", "--disk-only", "-L", f"{liar}:/root/way", tmp_path / "kept")
    liar.tine.run("cp", "--disk-only", "-L", f"{liar}:/root/late", tmp_path / "late")

    halves = (start.ljust(4 << 20, b"\0") for start in (b"unsynced\n", b"end\n"))
    assert read_tree(tmp_path / "kept") == {"late": (b"".join(halves), 0)}
    assert (tmp_path / "kept/late").stat().st_blocks < 100
    for name in "kept/late", "late":
        assert os.getxattr(tmp_path / name, "user.note") == b"\1"
    assert "unsynced writes are not seen" in copied.stderr


def make_repositories(top):
    """Each folder of `top/app` has a `tracked.o` that is tracked, if it can be, and is ignored."""
    subprocess.run(["sh", "-ec", r"""
        start() { git init -q --template= "$@"; printf '*.o\r\n' > $1/.gitignore; }
        track() { touch $1/tracked.o; git -C $1 add -f tracked.o; }
        start .; mkdir -p app/plain .git/info; track app/plain; git update-index --split-index
        echo private > .git/info/exclude; echo '!wanted.o' > app/plain/.gitignore
        start app/sha256 --object-format=sha256; track app/sha256
        start app/damaged; track app/damaged; echo damaged > app/damaged/.git/index
        start other; git -C other add .; git -C other -c user.name=A -c user.email=a@b commit -qm A
        git -C other worktree add -q ../app/linked; track app/linked
        mkdir other/.git/info; echo own > other/.git/info/exclude
        git -C other config core.fsmonitor "touch $PWD/ran"
        echo gitdir: ../../other/.git/worktrees/linked > app/linked/.git
        for each in app/*; do touch $each/built.o $each/gone.o; done"""], cwd=top, check=True)


def test_a_patch_leaves_out_what_the_guests_git_ignores(history, tmp_path):
    tine = history.tine
    make_repositories(tmp_path)
    [vm] = tine.fork("before")
    tine.run("cp", tmp_path, f"{vm}:/repo")
    vm.exec("mkdir /bare /repo/folder.o; cd /bare; echo '*.o' > .gitignore; touch old.o gone.o")
    start = tine.snapshot(vm)
    vm.exec("""cd /repo/app; for each in *; do
                   echo new | tee $each/{tracked.o,built.o,new.o,wanted.o,private,own}
               done; rm */gone.o; echo late.c >> linked/.gitignore; touch linked/late.c
               cd /bare; echo new | tee old.o new.o /repo/folder.o/edit; rm gone.o""")

    def patch(*options):
        result = tine.run("diff", start, vm, "--patch", *options)
        return set(re.findall(r"^diff --git a/(\S+)", result.stdout, re.MULTILINE)), result.stderr

    names, stderr = patch("--", "/repo/app", "/repo/app/plain/new.o")

    assert names == {f"{folder}/{name}" for folder, kept in {
        "plain": "tracked.o wanted.o new.o own", "sha256": "tracked.o private own",
        "linked": "tracked.o private .gitignore",
        "damaged": "tracked.o built.o new.o wanted.o gone.o private own",
    }.items() for name in kept.split()}
    assert "left out 13 changed files that git ignores" in stderr
    assert not (tmp_path / "ran").exists()
    names, stderr = patch("--include-ignored", "--", "/repo/app")
    assert len(names) == 30 and stderr == ""
    names, stderr = patch("--", "/bare", "/repo/folder.o")
    assert names == {"bare/old.o", "bare/gone.o", "repo/folder.o/edit"}
    assert "left out 1 changed file " in stderr
    tine.run("rm", "--force", vm)


@pytest.mark.suite("slow")
def test_a_failed_vm_is_compared_with_a_suspended_one(history):
    tine = history.tine
    failed, suspended = tine.fork("before", count=2)
    failed.exec("echo last words > /src/will; sync")
    kill(failed.inspect()["pid"])
    wait_for(lambda: failed.state() == "failed")
    tine.run("suspend", suspended)

    difference = tine.json("diff", suspended, failed, "--", "/src")

    assert changes_below(difference, "/src/") == {"added": {"will"}}
    assert {each["change"] for each in difference["processes"]} == {"removed"}
    assert (failed.state(), suspended.state()) == ("failed", "suspended")
    tine.run("rm", failed, suspended)


def test_a_vm_started_to_look_has_no_network(history, tmp_path):
    tine, log = history.tine, tmp_path / "log"
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as server:
        port = server.getsockname()[1]
        [vm] = tine.fork("before", "--allow", f"host.tine.internal:{port}")
        # Outside the agent's care, so that it runs on for as long as the inspection takes to start.
        # Knocks do not wait for each other, since one that the snapshot cuts short may hang.
        vm.exec("cat > /run/knock; systemd-run -q bash /run/knock;"
                " until grep -qs reached /run/knocks; do sleep 0.1; done", "-i",
                input="read host _ < <(getent hosts host.tine.internal); exec 9<> <(:); while :; do"
                      f" {{ : 3<> /dev/tcp/$host/{port} && echo reached || echo refused; }} &"
                      " read -t .05 -u 9; done >> /run/knocks")
        snapshot = tine.snapshot(vm)
        tine.run("rm", "--force", vm)
        server.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                server.accept()[0].close()

        copy = ("cp", f"{snapshot}:/run/knocks", log)
        wait_for(lambda: tine.run(*copy) and "refused" in log.read_text())

        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_vm_started_to_look_leaves_nothing(own_home, tmp_path):
    tine, faults = own_home, Faults(tmp_path / "faults")
    tine.environment |= faults.environment
    vm = tine.create()
    snapshot = tine.snapshot(vm)
    tine.run("rm", "--force", vm)
    inventory, records = tine.inventory(), sorted((tine.home / "audit").iterdir())

    for victim in "client", "engine":
        with faults.armed("inspection.scan", "wait"):
            client = tine.spawn("cp", f"{snapshot}:/etc/hostname", tmp_path)
            faults.await_fired("inspection.scan")
            assert len(tine.qemu_pids()) == 1
            assert tine.inventory()["entries"] == inventory["entries"]
            if victim == "client":
                client.send_signal(signal.SIGINT)
            else:
                kill(tine.engine_pid())
            client.communicate()
        wait_for(lambda: tine.inventory() == inventory)
        assert sorted((tine.home / "audit").iterdir()) == records
    with faults.armed("inspection.scan", "fail"):
        assert "fault injected" in tine.refuses("cp", f"{snapshot}:/etc/hostname", tmp_path)
    assert tine.inventory() == inventory
    assert not (tmp_path / "hostname").exists()
