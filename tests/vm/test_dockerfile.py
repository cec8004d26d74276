"""Images from Dockerfiles: their files, their settings, their cache and their network."""
import http.server
import os
import re
import signal
import threading
import types

import pytest

from harness import Vm, wait_for
from test_files import guest_attribute

HOST = "host.tine.internal"
BLOB = os.urandom(1_500_000)

APP = r"""
ARG IMAGE=unset
FROM $IMAGE
ARG PORT
RUN useradd -m ann && touch /tmp/left && install -d -o ann /run/ann && { sleep 1000 & } && \
    echo to stdout && echo to stderr >&2
ENV GREETING="hello there" PATH=/opt/bin:$PATH
WORKDIR /app
COPY --chown=ann src ./
COPY *.txt missing* notes/
COPY a.txt /opt
COPY a.txt renamed
COPY --chmod=755 serve /opt/bin/
RUN test -e /tmp/left && ! pgrep sleep && \
    /usr/lib/apt/apt-helper download-file http://127.0.0.1:$PORT/debian/package /app/package
RUN curl -fsS -H "Authorization: $TOKEN" -o fetched $SERVER
USER ann
WORKDIR data
RUN ["sh", "-c", "echo $(id -un) $PWD $GREETING >built"]
LABEL purpose=test
EXPOSE 8080
ENTRYPOINT ["serve"]
CMD ["one two"]
"""
SERVE = '#!/bin/sh\necho "$(id -un) $PWD $GREETING $1"\nexec sleep 1000\n'


class Recorder(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append((self.path, self.headers["Authorization"]))
        self.send_response(200)
        self.send_header("Content-Length", 6)
        self.end_headers()
        self.wfile.write(b"served")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def servers(shared_home, tmp_path_factory):
    """Restarts the engine on a host whose only apt mirror is the first, on its loopback."""
    mirror, other = both = [http.server.HTTPServer(("127.0.0.1", 0), Recorder) for _ in range(2)]
    for server in both:
        server.heard = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    folder = tmp_path_factory.mktemp("apt")
    (folder / "list").write_text(f"deb http://127.0.0.1:{mirror.server_port}/debian stable main\n")
    (folder / "conf").write_text(
        f'Dir::Etc::sourcelist "{folder}/list"; Dir::Etc::sourceparts "/dev/null";\n'
        'Acquire::http::Proxy::127.0.0.1 "DIRECT";\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(shared_home.environment, "APT_CONFIG", str(folder / "conf"))
        shared_home.run("engine", "stop")
        yield mirror, other
        shared_home.run("engine", "stop")
    for server in both:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module")
def app(shared_home, servers, tmp_path_factory):
    """The image `app`, and a way to build it again."""
    tine, (mirror, other) = shared_home, servers
    folder = tmp_path_factory.mktemp("context")
    (folder / "src/deep").mkdir(parents=True)
    (folder / "src/deep/blob").write_bytes(BLOB)
    os.setxattr(folder / "src/deep/blob", "user.a=%41", b"\0binary")
    os.setxattr(folder / "src/deep", "user.empty", b"")
    os.setxattr(folder / "src/deep", "user.folder", b"1")
    (folder / "src/link").symlink_to("/etc/hostname")
    server = f"{HOST}:{other.server_port}"
    for name, text in {"Dockerfile": APP.replace("$SERVER", server), "a.txt": "a", "b.txt": "b",
                       "serve": SERVE, "src/private": "", ".dockerignore": "**/private"}.items():
        (folder / name).write_text(text)
    for path in folder.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o750 if path.is_dir() else 0o644)
    images = tine.names("images")
    tine.run("secret", "set", "TOKEN", input="the real value")

    def build(*options):
        return tine.run("image", "build", folder, "--name", "app", "--build-arg", "IMAGE=base",
                        "--build-arg", f"PORT={mirror.server_port}", "--allow", server,
                        "--secret", f"TOKEN@{server}", *options)

    yield types.SimpleNamespace(folder=folder, build=build, first=build())
    tine.run("secret", "rm", "TOKEN")
    tine.run("rm", *tine.names("steps"),
             *(f"image/{name}" for name in tine.names("images") if name not in images))


def build(tine, text, *options, **expectations):
    return tine.run("image", "build", "-", *options, input=text, **expectations)


def repeated(result):
    """The instructions that changed the disk, and were not cached."""
    return re.findall(r"^\[\d+/\d+\] ((?:RUN|COPY|WORKDIR) .*(?<! \(cached\)))$", result.stderr,
                      re.MULTILINE)


def program_output(tine, vm, program="serve"):
    """It must be running, and only once."""
    [process] = [p for p in tine.json("proc ls", vm) if p["command"][0] == program]
    assert not process.get("exit")
    return wait_for(lambda: tine.run("proc", "logs", vm, process["id"]).stdout)


def test_a_build_reaches_the_mirrors_and_what_it_is_allowed(tine, app, servers):
    mirror, other = servers
    assert app.first.stdout == "app\n"
    assert "to stdout\n" in app.first.stderr and "to stderr\n" in app.first.stderr
    assert mirror.heard[0][0].endswith("/debian/package")
    assert other.heard == [("/", "the real value")]

    config = tine.json("inspect", "image/app")["config"]
    assert config.pop("environment")[1:] == ["GREETING=hello there"]
    assert config == {"directory": "/app/data", "user": "ann", "entrypoint": ["serve"],
                      "command": ["one two"], "exposed_ports": ["8080/tcp"],
                      "labels": {"purpose": "test"}}


def test_a_vm_has_the_images_files_settings_and_program(tine, app):
    vm = tine.create("app")

    assert program_output(tine, vm) == "ann /app/data hello there one two\n"
    assert vm.output("cd /; find app opt ! -type l -printf '%p %u %m\n' | sort").splitlines() == [
        "app root 755", "app/data ann 755", "app/data/built ann 644", "app/deep ann 750",
        "app/deep/blob ann 644", "app/fetched root 644", "app/notes root 755",
        "app/notes/a.txt root 644", "app/notes/b.txt root 644", "app/package root 644",
        "app/renamed root 644", "opt root 755", "opt/a.txt root 644", "opt/bin root 755",
        "opt/bin/serve root 755"]
    assert vm.exec("cat /app/deep/blob", text=False).stdout == BLOB
    assert guest_attribute(vm, "/app/deep/blob", "user.a=%41") == b"\0binary"
    assert guest_attribute(vm, "/app/deep", "user.folder") == b"1"
    assert vm.output("cat built ../package ../renamed; readlink ../link") == (
        "ann /app/data hello there\nserveda/etc/hostname")
    assert vm.output("stat -c %U /tmp/left /run/ann; stat -fc %T /run") == "root\nann\ntmpfs"
    assert vm.inspect()["policy"] == {"allow": [], "secrets": [], "pcap": False}
    assert vm.output("echo $TOKEN$PORT; find /usr/local/share /etc/ssl -name 'tine*' -o "
                     "-lname '*tine*'", "-u", "root") == ""
    assert vm.output("grep -c BEGIN /etc/ssl/certs/ca-certificates.crt") == (
        vm.output("grep -c '^[^#!]' /etc/ca-certificates.conf"))

    settings = 'echo "$(id -un) $PWD $GREETING"'
    assert vm.output(settings, "-u", "root", "-w", "..", "-e", "GREETING=own") == "root /app own"
    vm.exec("pkill -KILL -x tine-agent", "-u", "root", status=None)
    assert wait_for(lambda: vm.exec(settings, status=None).stdout) == "ann /app/data hello there\n"
    assert program_output(tine, tine.fork(vm)[0]) == "ann /app/data hello there one two\n"


def test_what_is_written_belongs_to_the_images_user(tine, app, sdk, tmp_path):
    vm = tine.create("app")
    vm.exec("install -d -g daemon -m 2777 /srv/team; echo old > /srv/roots", "-u", "root")
    (tmp_path / "repo/sub").mkdir(parents=True)
    (tmp_path / "repo/link").symlink_to("sub")

    tine.run("cp", tmp_path / "repo", f"{vm}:/srv")
    with sdk.Client(home=tine.home) as client:
        for path in "made/note", "team/note", "roots":
            client.get_vm(vm.name).files.write(f"/srv/{path}", "new")

    assert vm.output("cd /srv; find * -printf '%p %u:%g\n' | sort").splitlines() == [
        "made ann:ann", "made/note ann:ann", "repo ann:ann", "repo/link ann:ann",
        "repo/sub ann:ann", "roots root:root", "team root:daemon", "team/note ann:daemon"]


@pytest.mark.suite("slow")
def test_the_program_starts_at_every_boot_with_no_init_shell_or_etc(tine, app):
    build(tine, "FROM app\nUSER root\nRUN rm -r /etc /sbin/init /bin/sh\n"
          'USER 77\nENTRYPOINT ["bash", "-c", "echo $GREETING $UID /run/an?; exec sleep 1000"]',
          "--name", "bare")
    vm = tine.create("bare", "--cold")
    assert program_output(tine, vm, "bash") == "hello there 77 /run/ann\n"
    tine.run("stop", vm)
    tine.run("resume", vm)
    assert program_output(tine, vm, "bash") == "hello there 77 /run/ann\n"


DRAW = """#!/bin/sh
echo $1 $(hostname) $(cat /proc/sys/kernel/random/uuid) $TOKEN >> /var/tmp/drawn
"""
SERVICE = "[Service]\nType=oneshot\nExecStart={}\n[Install]\nWantedBy=multi-user.target\n"
DRAWER = """FROM base
COPY --chmod=755 draw /etc/tine/hooks.d/
COPY *.service /etc/systemd/system/
RUN systemctl enable draw
CMD ["/etc/tine/hooks.d/draw", "program"]
"""


@pytest.fixture
def drawer(tine, app, tmp_path):
    """Builds an image whose service, hooks and program each note a name and a random number."""
    (tmp_path / "draw").write_text(DRAW)
    (tmp_path / "draw.service").write_text(SERVICE.format("/etc/tine/hooks.d/draw service"))
    (tmp_path / "slow.service").write_text(SERVICE.format("sleep 1000\nTimeoutStartSec=1"))
    return lambda more, *options: build(tine, DRAWER + more, "--context", tmp_path,
                                        *options).stdout.strip()


def drawn(vm):
    wait_for(lambda: vm.succeeds("grep program /var/tmp/drawn"))
    lines = vm.output("cat /var/tmp/drawn").splitlines()
    return {line.split()[0]: line.split()[1:] for line in lines}


@pytest.mark.suite("slow")
def test_an_images_services_hooks_and_program_start_in_each_vm(tine, drawer):
    image = drawer("")
    one = drawn(vm := tine.create(image, "--name", "one", "--secret", f"TOKEN@{HOST}"))
    two = drawn(tine.create(image, "--name", "two"))

    assert list(one)[:2] == ["service", "boot"] and set(one) == set(two) and len(one) == 4
    assert {notes[0] for notes in one.values()} == {"one"}
    assert {notes[0] for notes in two.values()} == {"two"}
    assert len({notes[1] for notes in (*one.values(), *two.values())}) == 8
    assert one["program"][2] == vm.output("echo $TOKEN")
    assert len(tine.json("proc ls", tine.fork(vm)[0])) == len(tine.json("proc ls", vm))


def test_prestart_shares_one_start_of_the_program(tine, drawer):
    image = drawer("RUN rm /sbin/init", "--prestart")

    one, two = (drawn(tine.create(image)) for _ in range(2))

    assert tine.json("inspect", f"image/{image}")["prestart"]
    assert (one["program"], one["boot"]) == (two["program"], two["boot"])
    assert one["create"] != two["create"]


@pytest.mark.suite("slow")
def test_a_first_boot_in_which_a_unit_timed_out_is_not_kept(tine, drawer):
    image = drawer("RUN systemctl enable slow", "--prestart")

    result = tine.run("create", image, "--name", "once")

    assert "the next VM will boot again" in result.stderr
    assert "program" in drawn(Vm(tine, "once"))
    tine.run("rm", "--force", "once")
    tine.run("gc")
    assert [name for name in tine.names("snapshots") if name.startswith(image)] == []


def test_only_what_changed_is_repeated(tine, app):
    image = tine.json("inspect", "image/app")["id"]
    os.utime(app.folder / "a.txt", (1, 1))
    (app.folder / "src/private").write_text("changed, and ignored")
    assert repeated(app.build()) == []
    assert tine.json("inspect", "image/app")["id"] == image

    dockerfile = app.folder / "Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("one two", "three") + "COPY b.txt /b\n")
    assert repeated(app.build()) == ["COPY b.txt /b"]
    assert tine.json("inspect", "image/app")["config"]["command"] == ["three"]
    assert tine.names("images").count("app") == 1

    steps = tine.names("steps")
    assert steps and not set(steps) & set(tine.names("snapshots"))
    assert "step" not in tine.run("tree").stdout


@pytest.mark.suite("slow")
def test_a_failure_keeps_the_steps_before_it_and_nothing_else(tine, app, tmp_path):
    text = "FROM base\nRUN echo first\nCOPY note /\n\nRUN curl -s denied.example.com\n"
    options = ("--name", "failing", "--context", tmp_path)
    (tmp_path / "note").write_text("old")
    before = tine.inventory()

    assert build(tine, text, *options, status=1).stderr.splitlines()[-1] == (
        "tine: cannot build the image: line 5: the command exited with status 6; it was denied the "
        "network, and may need --allow denied.example.com")
    assert tine.inventory() == before

    (tmp_path / "note").write_text("new")
    result = build(tine, text.replace("curl -s denied.example.com", "cat /note"), *options)
    assert repeated(result) == ["COPY note /", "RUN cat /note"]
    assert result.stderr.endswith("\nnew\n")


def test_python_builds_an_image_and_is_told_each_step(tine, app, sdk, tmp_path):
    (tmp_path / "note").write_text("copied")
    steps, output = [], []

    with sdk.Client(home=tine.home) as client:
        image = client.build_image(
            text="FROM base\nARG WORD\nCOPY note /\nRUN echo $WORD $(cat /note)", context=tmp_path,
            name="from-python", build_args={"WORD": "given"}, on_step=steps.append,
            on_output=output.append)

    assert image.id == tine.json("inspect", "image/from-python")["id"]
    assert (steps[-1].line, steps[-1].cached) == (4, False)
    assert "".join(output) == "given copied\n"


@pytest.mark.suite("slow")
def test_an_interrupted_build_leaves_no_vm(tine, app):
    before = tine.inventory()
    with tine.spawn("image", "build", "-", "--name", "interrupted", "--no-cache") as process:
        process.stdin.write(b"FROM base\nRUN echo first\nRUN echo waiting; sleep 1000")
        process.stdin.close()
        lines = list(iter(lambda: process.stderr.readline() or b"waiting\n", b"waiting\n"))
        assert b"first\n" in lines and len(tine.qemu_pids()) == 1
        process.send_signal(signal.SIGINT)

    assert wait_for(lambda: tine.inventory() == before)


@pytest.mark.parametrize("lines, options, cause", [
    ("FROM base\nRUN true\nHEALTHCHECK NONE", (), "line 3: HEALTHCHECK is not supported"),
    ("FROM base\nRUN true\nEXPOSE web", (), "line 3: 'web' is not a port"),
    ("FROM base\nRUN true\nCOPY absent /", (), "line 3: the context has no 'absent'"),
    ("#\nFROM example.com/app:1", (), "line 2: there is no image named 'example.com/app:1'"),
    ("FROM base\nRUN true", ("--secret", f"ABSENT@{HOST}"), "ABSENT"),
    ("FROM base\nRUN true", ("--disk", "1G"), "a disk can only grow"),
])
def test_what_cannot_be_built_is_refused_before_any_step(tine, tmp_path, lines, options, cause):
    (tmp_path / "Dockerfile").write_text(lines)
    assert cause in tine.refuses("image", "build", tmp_path, "--name", "refused", *options)
