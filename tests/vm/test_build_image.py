"""The image `build`, and that a VM is a full Linux machine."""
import json
import pathlib
import shutil
import subprocess

import pytest

from harness import CHECKOUT, COMMAND_TIMEOUT_S, disposable_home

LIBRARIES = pathlib.Path("/usr/lib/x86_64-linux-gnu")
EXAMPLE = CHECKOUT / "docs/examples/build"

# Answers each word with all that it has been told, which is only in its memory.
MEMO = "while read word < $0/in; do words=\"$words $word\"; echo $words > $0/out; done"


def ask(vm, folder, word):
    return vm.output(f"echo {word} > {folder}/in; cat {folder}/out").split()


@pytest.fixture
def build_home(seeds):
    with disposable_home(seeds.get("build")) as tine:
        yield tine


@pytest.mark.suite("slow")
def test_every_fork_finishes_a_make_without_repeating_its_first_half(build_home, tmp_path):
    tine = build_home
    assert (EXAMPLE / "fork.sh").read_text() in (CHECKOUT / "docs/images.md").read_text()
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")

    subprocess.run(["./fork.sh"], cwd=folder, check=True, timeout=COMMAND_TIMEOUT_S,
                   env=tine.script_environment())

    forks = ["half-1", "half-2", "half-3"]
    for fork in forks:
        assert (folder / f"{fork}.log").read_text().splitlines() == [
            f"{'maker' if part <= 18 else fork} compiles part{part}.c" for part in range(1, 37)]
    [program] = {(folder / f"{fork}.bin").read_bytes() for fork in forks}
    assert program.startswith(b"\x7fELF")

    vm = tine.create("build")
    tine.run("cp", folder / "half-1.bin", f"{vm}:/root/program")
    assert vm.output("/root/program") == str(sum(range(1, 37)))
    assert vm.output("git init -q /root/new && git -C /root/new rev-parse --git-dir") == ".git"
    assert vm.output("python3 -c 'import ssl; print(6 * 7)'") == "42"


def start_service(vm):
    vm.exec("mkfifo /srv/in /srv/out; cat > /srv/memo", "-i", input=MEMO.replace("$0", "/srv"))
    vm.exec("cat > /etc/systemd/system/memo.service; systemctl enable --now memo", "-i",
            input="[Service]\nExecStart=/bin/sh /srv/memo\nRestart=always\n"
                  "[Install]\nWantedBy=multi-user.target\n")


def install_runc(vm):
    """The host's C library may be newer than the guest's, so it comes along, in /opt/h and /h. runc
    runs itself again with no environment, so the new paths have to be in the program."""
    program = pathlib.Path(shutil.which("runc", path="/usr/sbin:/usr/bin")).read_bytes()
    program = program.replace(b"/lib64/ld-linux", b"/opt/h/ld-linux", 1)
    program = program.replace(b"libc.so.6\0", b"/h/libc.6\0", 1)
    for path, content in (
            ("/usr/local/bin/runc", program),
            ("/opt/h/ld-linux-x86-64.so.2", (LIBRARIES / "ld-linux-x86-64.so.2").read_bytes()),
            ("/h/libc.6", (LIBRARIES / "libc.so.6").read_bytes())):
        vm.exec(f"install -D /dev/stdin {path}", "-i", input=content, text=False)


def start_container(tine, vm):
    """With the host's runc and busybox, which spares the guest a download."""
    install_runc(vm)
    tine.run("cp", shutil.which("busybox"), f"{vm}:/root/busybox")
    vm.exec("mkdir -p /box/{image/bin,changes,work,rootfs} && cd /box && mv /root/busybox image/bin"
            " && mount -t overlay -o lowerdir=image,upperdir=changes,workdir=work box rootfs"
            " && mkfifo rootfs/{in,out} && runc spec")
    config = json.loads(vm.output("cat /box/config.json"))
    config["hostname"] = "box"
    config["process"] |= {"terminal": False, "args": ["busybox", "sh", "-c", MEMO, ""]}
    config["linux"]["cgroupsPath"] = "/box"
    config["linux"]["resources"]["memory"] = {"limit": 64 << 20}
    vm.exec("cat > config.json; runc run -d box &> log < /dev/null || { cat log >&2; false; }",
            "-i", "-w", "/box", input=json.dumps(config))


def test_a_service_a_module_and_a_container_run_on_across_a_fork(tine, vm):
    assert not vm.succeeds("test -d /sys/module/dummy")
    vm.exec("modprobe dummy && ip link add stub type dummy")
    start_service(vm)
    start_container(tine, vm)
    ask(vm, "/srv", "service")
    ask(vm, "/box/rootfs", "container")
    state = json.loads(vm.output("runc state box"))

    [fork] = tine.fork(vm)

    for each in vm, fork:
        assert ask(each, "/srv", each.name) == ["service", each.name]
        assert ask(each, "/box/rootfs", each.name) == ["container", each.name]
    assert state["status"] == "running"
    assert json.loads(fork.output("runc state box")) == state
    inside = "hostname; ls /sys/class/net; cat /proc/1/comm /sys/fs/cgroup/memory.max"
    assert fork.output(f"runc exec box busybox sh -c '{inside}'").split() == [
        "box", "lo", "busybox", str(64 << 20)]

    fork.exec("runc delete --force box && systemctl restart memo && modprobe -r dummy")

    assert ask(fork, "/srv", "again") == ["again"]
    assert not fork.succeeds("ip link show stub")
    assert vm.succeeds("ip link show stub && runc exec box busybox true")
