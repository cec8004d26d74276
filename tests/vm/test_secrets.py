"""Secrets: the server gets the value, and nothing else does."""
import base64
import http.server
import json
import os
import pathlib
import pty
import secrets
import socket
import ssl
import struct
import subprocess
import termios
import threading

import pytest

from git_package import make_repository
from harness import MIB, kill, wait_for

HOST = "host.tine.internal"
BOUND = ("--allow", HOST, "--secret", f"TOKEN@{HOST}")
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'


class Echo(http.server.BaseHTTPRequestHandler):
    """Wants credentials. Sends back what it was sent, or a file if the server has a `folder`."""
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or a reset could overtake what was written

    def do_GET(self):
        credentials = self.headers.get("Authorization", "")
        upload = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not credentials:
            return self.answer(401, b"", **{"WWW-Authenticate": 'Basic realm="test"'})
        self.server.heard.append(credentials)
        if self.path == "/reset":
            return self.reset()
        if not self.server.folder:
            return self.answer(200, upload or credentials.encode(), Heard=credentials)
        path = self.server.folder / self.path[1:].partition("?")[0]
        return self.answer(200, path.read_bytes()) if path.is_file() else self.answer(404, b"")

    do_POST = do_GET

    def reset(self):
        """In a body that only the end of the connection delimits."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nhalf")
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())
        self.close_connection = True

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, text in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def certify(path, name):
    """Makes a key and a certificate that it signs, in one file."""
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={path.stem}", "-addext",
                    f"subjectAltName=DNS:{name}", "-keyout", path, "-out", path],
                   check=True, capture_output=True)
    return path


@pytest.fixture(scope="module", autouse=True)
def certificates(shared_home, tmp_path_factory):
    """Restarts the engine, so that it trusts all of them but "unknown"."""
    folder = tmp_path_factory.mktemp("certificates")
    made = {kind: certify(folder / f"{kind}.pem", name) for kind, name in
            {"good": HOST, "misnamed": "other.example", "unknown": HOST}.items()}
    (folder / "trusted").write_text(made["good"].read_text() + made["misnamed"].read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(shared_home.environment, "SSL_CERT_FILE", str(folder / "trusted"))
        shared_home.run("engine", "stop")
        yield made
        shared_home.run("engine", "stop")


@pytest.fixture
def serve(certificates):
    servers = []

    def start(certificate=None, folder=None):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo)
        server.heard, server.folder = [], folder
        server.url = f"{'https' if certificate else 'http'}://{HOST}:{server.server_port}"
        server.binding = f"TOKEN@{HOST}:{server.server_port}"  # which plain HTTP needs
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates[certificate])
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def value(tine):
    """Of the secret TOKEN."""
    made = secrets.token_hex(20)
    assert tine.run("secret", "set", "TOKEN", input=made + "\n").stdout == "TOKEN\n"
    yield made
    tine.run("secret", "rm", "TOKEN", status=None)


@pytest.fixture
def vm(tine, value):
    return tine.create("--name", "main", "--pcap", *BOUND)


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def test_the_verbs_never_show_a_value(tine, value):
    tine.run("secret", "set", "ANOTHER", input="no newline")
    assert tine.run("secret", "ls").stdout == "ANOTHER\nTOKEN\n"
    assert tine.json("secret ls") == [{"name": "ANOTHER"}, {"name": "TOKEN"}]

    assert "MISSING" in tine.refuses("secret", "rm", "MISSING", "ANOTHER")
    assert "empty" in tine.refuses("secret", "set", "TOKEN")
    assert "hush" not in tine.refuses("secret", "set", "TOKEN", "hush", status=2)
    assert "hush" not in tine.refuses("secret", "set", "TOKEN=hush", status=2)
    assert "line break" in tine.run("secret", "set", "TOKEN", input="a\nb\n", status=1).stderr
    assert "tine secret set ANOTHER" in tine.refuses("create", "--secret", f"ANOTHER@{HOST}")
    assert (tine.home / "secrets/values/TOKEN").read_text() == value


def test_a_terminal_does_not_echo_the_value(tine, value):
    keyboard, terminal = pty.openpty()
    with tine.spawn("secret", "set", "TOKEN", stdin=terminal) as process:
        assert process.stderr.read(len("Value: ")) == b"Value: "
        assert not termios.tcgetattr(terminal)[3] & termios.ECHO
        os.write(keyboard, b"typed\n")
        assert process.wait() == 0
    assert termios.tcgetattr(terminal)[3] & termios.ECHO
    assert (tine.home / "secrets/values/TOKEN").read_text() == "typed"
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("certificate", [None, "good"], ids=["http", "https"])
def test_curl_sends_the_value_and_sees_the_placeholder(tine, vm, value, serve, certificate):
    server = serve(certificate)
    if not certificate:
        tine.run("policy", vm, "--secret", server.binding)
    placeholder = vm.output("echo $TOKEN")

    response = vm.output(f"{CURL} -i {server.url} {server.url}")
    echo = vm.output(f'curl -sS -u "user:$TOKEN" {server.url}')

    assert server.heard == [f"Bearer {value}", f"Bearer {value}", basic(f"user:{value}")]
    assert response.count(f"Bearer {placeholder}") == 4
    assert echo == basic(f"user:{placeholder}")


def test_plain_http_needs_its_port_bound_and_a_reset_stays_one(tine, vm, value, serve):
    plain, secure = serve(), serve("good")
    refused = vm.exec(f"{CURL} --fail-with-body {plain.url}", status=22)
    assert plain.heard == []
    assert f"--secret {plain.binding}\n" in refused.stdout
    assert f"allow it with 'tine policy main --secret {plain.binding}'" in refused.stderr
    assert f"denied; needs --secret {plain.binding}\n" in tine.run("audit", vm).stdout

    tine.run("policy", vm, "--secret", plain.binding)
    for server in plain, secure:
        cut = vm.exec(f"{CURL} {server.url}/reset", status=56)
        assert (cut.stdout, server.heard) == ("half", [f"Bearer {value}"])
        assert "reset by peer" in cut.stderr


def test_large_bodies_arrive_whole(vm, serve):
    vm.exec(f"head -c {4 * MIB} /dev/urandom > /run/body;"
            f" {CURL} --data-binary @/run/body {serve('good').url} | cmp - /run/body")


@pytest.mark.suite("slow")
def test_apt_and_git_use_the_value(vm, value, serve, tmp_path):
    server = serve("good", tmp_path)
    make_repository(tmp_path / "debian", vm.output("ldconfig -p").split())
    subprocess.run("git init -q --bare project; cd project; git update-ref HEAD $(git -c"
                   " user.name=A -c user.email=a@example.com commit-tree -m Private"
                   " $(git mktree < /dev/null)); git update-server-info",
                   shell=True, check=True, cwd=tmp_path)

    vm.exec(f"""set -e; cd /etc/apt; rm -f sources.list.d/*
        echo 'deb [trusted=yes] {server.url}/debian ./' > sources.list
        echo "machine {HOST} login apt password $TOKEN" > auth.conf
        apt-get update; apt-get install -y git""")
    subject = vm.output(f"""set -e; ln -sf git-remote-http /usr/bin/git-remote-https
        git clone -q https://git:$TOKEN@{HOST}:{server.server_port}/project
        git -C project log --format=%s""")

    assert subject == "Private"
    assert set(server.heard) == {basic(f"apt:{value}"), basic(f"git:{value}")}


def test_a_request_for_another_host_gets_only_the_placeholder(tine, vm, serve):
    """test_network.py has connections to another name of the same address."""
    server = serve()
    tine.run("policy", vm, "--secret", server.binding)

    placeholder = vm.output(
        f"{CURL} -o /dev/null -H 'Host: other.example' {server.url} && echo $TOKEN")

    assert server.heard == [f"Bearer {placeholder}"]


@pytest.mark.suite("slow")
def test_a_bad_certificate_gets_no_request(vm, serve):
    for certificate, reason in [("misnamed", "hostname mismatch"), ("unknown", "self-signed")]:
        server = serve(certificate)
        response = vm.output(f"{CURL} -i {server.url}")
        assert response.startswith("HTTP/1.1 502 ") and reason in response
        assert server.heard == []

    # A guest that is slow to ask is told too.
    late = vm.output(f"(sleep 6; printf 'GET / HTTP/1.1\\r\\nHost: {HOST}\\r\\n\\r\\n') |"
                     f" openssl s_client -quiet -connect {server.url.removeprefix('https://')}")
    assert late.startswith("HTTP/1.1 502 ")


def test_changes_apply_to_a_running_vm(tine, value, serve):
    server = serve()
    vm = tine.create("--allow", HOST)
    tine.run("policy", vm, "--secret", server.binding)
    placeholder = vm.output("echo $TOKEN")
    request = f"curl -sS -H 'Authorization: {placeholder}' {server.url}"

    vm.exec(request)
    tine.run("secret", "set", "TOKEN", input="newer")
    vm.exec(request)
    tine.run("secret", "rm", "TOKEN")
    vm.exec(request)
    tine.run("secret", "set", "TOKEN", input="newest")
    tine.run("policy", vm, "--revoke", "TOKEN")
    vm.exec(request)

    assert server.heard == [value, "newer", placeholder, placeholder]
    assert vm.output("echo ${TOKEN-unset}") == "unset"


def test_programs_in_forks_go_on_using_it(tine, vm, value, serve):
    server = serve("good")
    vm.exec("mkfifo /run/go")
    process = vm.detach(f"read -r < /run/go; {CURL} {server.url}")

    for fork in tine.fork(vm, count=2):
        fork.exec("echo > /run/go")
        tine.run("proc", "wait", fork, process)
    [offline] = tine.fork(vm, "--no-network")

    assert server.heard == [f"Bearer {value}"] * 2
    assert offline.output("echo ${TOKEN-unset}") == "unset"


@pytest.mark.suite("slow")
def test_it_outlasts_restarts_and_a_rebuilt_trust_store(tine, vm, value, serve):
    server = serve("good")
    bundle = vm.output("cksum $SSL_CERT_FILE")
    kill(tine.engine_pid())
    tine.run("suspend", vm)
    tine.run("resume", vm)
    assert vm.output("cksum $SSL_CERT_FILE") == bundle

    vm.exec("kill -KILL $PPID", status=None)
    wait_for(lambda: vm.succeeds("true"))
    vm.exec(f"{CURL} {server.url}", "-u", "nobody")
    # Of the public authorities one is kept, since each takes long under emulation.
    vm.exec("sed -i -n '/^mozilla/{p;q}' /etc/ca-certificates.conf; rm /etc/ssl/certs/*;"
            f' update-ca-certificates; env -i {CURL} {server.url}')

    assert server.heard == [f"Bearer {value}"] * 2


def guest_memory_has(pid, needles):
    """Those of `needles` that are in the largest mapping of a QEMU, which is its guest's RAM."""
    lines = pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = [[int(bound, 16) for bound in line.split()[0].split("-")] for line in lines
             if line.split()[1] == "rw-p" and line.split()[4] != "0"]
    start, end = max(spans, key=lambda span: span[1] - span[0])
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for offset in range(start, end, 16 * MIB):
            piece = os.pread(memory.fileno(), min(17 * MIB, end - offset), offset)
            found |= {needle for needle in needles if needle in piece}
    return found


def disk_changes(tine):
    """All that running guests have written since their last snapshots."""
    overlays = [path for path in tine.home.glob("disks/*/*") if path.is_file()]
    archive = ["tar", "--create", "--sparse", "--absolute-names", "--warning=no-file-changed"]
    return subprocess.run([*archive, *overlays], stdout=subprocess.PIPE).stdout


def process_descriptions():
    for path in pathlib.Path("/proc").glob("[0-9]*"):
        for part in ("cmdline", "environ"):
            try:
                yield (path / part).read_bytes()
            except OSError:
                pass


def test_the_value_is_nowhere_to_be_found(tine, vm, value, serve):
    plain, secure = serve(), serve("good")
    tine.run("policy", vm, "--secret", plain.binding)
    urls = f"{plain.url} {secure.url}"
    vm.exec(f'{{ {CURL} -i {urls}; curl -sSi -u "user:$TOKEN" {urls}; }} | tee /run/kept > kept;'
            " sync")
    assert plain.heard == secure.heard == [f"Bearer {value}", basic(f"user:{value}")]
    placeholder = vm.output("echo $TOKEN").encode()
    needles = {value.encode(), basic(f"user:{value}").split()[1].encode(), placeholder}

    def search(content):
        return {needle for needle in needles if needle in content}

    # Finding the placeholder shows that a search looks in the right place.
    assert guest_memory_has(vm.inspect()["pid"], needles) == {placeholder}
    assert search(tine.run("audit", vm, "--pcap", "-", text=False).stdout) == {placeholder}
    assert search(disk_changes(tine)) == {placeholder}
    restored = tine.create(tine.snapshot(vm))
    assert guest_memory_has(restored.inspect()["pid"], needles) == {placeholder}
    from_disk = restored.exec("dd if=kept iflag=direct bs=4096", text=False).stdout
    assert search(from_disk) == {placeholder}

    record = json.dumps(tine.json("audit", vm)).encode()
    assert b'"TOKEN"' in record
    files = [path for pattern in ("**/*.log", "audit/**/*") for path in tine.home.glob(pattern)]
    texts = [path.read_bytes() for path in files if path.is_file()]
    assert search(b"".join([record, *texts, *process_descriptions()])) <= {placeholder}
