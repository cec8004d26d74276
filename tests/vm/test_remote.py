"""An engine on TCP: TLS, tokens, every kind of verb, health, reflection and metrics."""
import concurrent.futures
import contextlib
import hashlib
import random
import socket
import ssl
import subprocess

import grpc
import h2.connection
import h2.events
import pytest
from google.protobuf import descriptor_pb2

from harness import MIB, WAIT_TIMEOUT_S, Tine, disposable_home, process_exists, wait_for
from test_ports import PORT, ask, serve


def make_certificate(folder):
    folder.mkdir(parents=True)
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-subj", "/CN=tine", "-addext", "subjectAltName=IP:127.0.0.1",
         "-keyout", "key.pem", "-out", "certificate.pem"],
        cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"


class Host:
    def __init__(self, local):
        self.local = local
        self.certificate = make_certificate(local.home / "tls")
        (local.home / "tine.conf").write_text("listen = 127.0.0.1:0\n")
        self.address = local.json("engine start")["listen_address"]

    def token(self, *arguments):
        return self.local.run("token", "create", *arguments).stdout.strip()

    def client(self, token, **environment):
        """Its own home cannot even be made."""
        return Tine("/dev/null/home", **{"TINE_HOST": self.address, "TINE_TOKEN": token,
                                         "TINE_CA_FILE": str(self.certificate)} | environment)

    def call(self, path, request, token):
        """Sends one packed message, and returns the first answer."""
        credentials = grpc.ssl_channel_credentials(self.certificate.read_bytes())
        with grpc.secure_channel(self.address, credentials,
                                 [("grpc.enable_http_proxy", 0)]) as channel:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            return next(channel.stream_stream(path)(iter([request]), metadata=metadata))

    def scrape(self, token):
        """The HTTP status, and each sample by its name and labels."""
        lines = subprocess.run(
            ["curl", "-s", "--noproxy", "*", "--cacert", self.certificate, "-w", "%{http_code}",
             "-H", f"Authorization: Bearer {token}", f"https://{self.address}/metrics"],
            check=True, capture_output=True, text=True).stdout.splitlines()
        samples = (line.split() for line in lines[:-1] if not line.startswith("#"))
        return int(lines[-1]), {name: float(value) for name, value in samples}


@pytest.fixture(scope="module")
def host(seed):
    with disposable_home(seed) as local:
        yield Host(local)


@pytest.fixture(scope="module")
def remote(host):
    return host.client(host.token("laptop"))


@pytest.fixture(scope="module")
def far(remote):
    vm = remote.create("--name", "far")
    serve(vm, "md5sum")
    return vm


def test_files_commands_and_bundles_cross_the_network(remote, far, tmp_path):
    data = random.Random(1).randbytes(2 * MIB)
    (tmp_path / "up").write_bytes(data)
    (tmp_path / "Dockerfile").write_text("FROM base\nENV PLACE=far\n")

    remote.run("cp", tmp_path / "up", "far:/root/data")
    remote.snapshot(far, "--name", "older")
    [fork] = remote.fork(far)
    remote.run("cp", f"{fork}:/root/data", tmp_path / "down")
    remote.snapshot(fork, "--name", "newer")
    remote.run("export", "newer", "--base", "older", "-o", tmp_path / "bundle")
    remote.run("import", tmp_path / "bundle", "--name", "again")
    image = remote.json("image build", tmp_path / "Dockerfile", "--name", "built")

    assert (tmp_path / "down").read_bytes() == data
    assert fork.exec("cat; exit 3", "-i", input="echoed", status=3).stdout == "echoed"
    assert "again" in remote.names("snapshots")
    assert "PLACE=far" in image["config"]["environment"]
    remote.run("rm", "--force", fork)


def test_run_copies_the_clients_folder_there_and_back(remote, tmp_path):
    (tmp_path / "old").write_text("carried")
    remote.run("run", "--workspace", tmp_path, "--apply", "--", "mv", "old", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"new": "carried"}


def test_forward_stays_and_tunnels_until_its_token_is_revoked(host, remote, far, tmp_path):
    client = host.client(host.token("brief"))
    requests = [random.Random(size).randbytes(size) for size in (0, 1, 5000, 3 * MIB)]
    assert "no VM" in client.refuses("forward", "nobody", PORT)

    with client.spawn("forward", far, PORT) as on_port, \
            client.spawn("forward", far, PORT, "--listen", f"unix:{tmp_path}/port") as on_socket:
        try:
            for tunnel in on_port, on_socket:
                address = tunnel.stdout.readline().decode().strip()
                with concurrent.futures.ThreadPoolExecutor() as pool:
                    answers = list(pool.map(ask, [address] * len(requests), requests))
                assert [answer.split()[0].decode() for answer in answers] == [
                    hashlib.md5(request).hexdigest() for request in requests]
        finally:
            remote.run("token", "rm", "brief")
        for tunnel in on_port, on_socket:
            assert (b"revoked" in tunnel.communicate()[1], tunnel.returncode) == (True, 1)

    assert "revoked" in client.refuses("ls")
    assert list(tmp_path.iterdir()) == []
    assert far.inspect()["forwards"] == []


def test_a_read_only_token_looks_and_reaches_into_no_guest(host, far, tmp_path):
    token = host.token("--read-only")
    reader = host.client(token)

    assert "far" in reader.names()
    for line in "inspect far", "tree", "df", "audit far", "secret ls", "engine status":
        reader.run(*line.split())
    for line in ("create", "fork far", "snapshot far", "rm --force far", "gc", "engine stop",
                 "token create", "token ls", "console far", "proc ls far", "audit far --pcap -",
                 f"cp far:/etc/shadow {tmp_path}", f"export image/base -o {tmp_path}/bundle"):
        assert "read-only" in reader.refuses(*line.split()), line
    assert "read-only" in reader.refuses("exec", far, "true", status=125)
    assert token not in (host.local.home / "tokens").read_text()
    assert token not in host.local.run("token", "ls", "--json").stdout + host.local.refuses(
        "token", "rm", token)


def test_nobody_gets_in_without_tls_and_a_token(host, remote, tmp_path):
    token = remote.environment["TINE_TOKEN"]
    port = host.address.partition(":")[2]
    stranger = make_certificate(tmp_path / "other")

    assert "unknown or revoked" in host.client(token[:-1]).refuses("ls")
    assert "not trusted" in host.client(token, TINE_CA_FILE="").refuses("ls")
    assert "not trusted" in host.client(token, TINE_CA_FILE=str(stranger)).refuses("ls")
    assert "TINE_CA_FILE" in host.client(token, TINE_CA_FILE="/no/such").refuses("ls")
    assert "another name" in host.client(token, TINE_HOST=f"localhost:{port}").refuses("ls")
    for path in "/tine.v1.Vms/List", "/grpc.health.v1.Health/Check", "/no.Such/Method":
        with pytest.raises(grpc.RpcError) as refusal:
            host.call(path, b"", None)
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert host.scrape("wrong") == (401, {})

    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        plain.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            assert plain.recv(1) in (b"", b"\x15")  # at most an alert of TLS
    idlers = [socket.create_connection(("127.0.0.1", int(port))) for _ in range(300)]
    remote.run("ls")
    for idler in idlers:
        idler.close()


def test_a_stranger_cannot_pile_up_headers(host):
    context = ssl.create_default_context(cafile=host.certificate)
    context.set_alpn_protocols(["h2"])
    session = h2.connection.H2Connection()
    session.initiate_connection()
    for stream in range(1, 1000, 2):
        session.send_headers(stream, [(":method", "POST"), (":scheme", "https"), (":path", "/a/b"),
                                      (":authority", "tine"), ("padding", "x" * 3000)])
    with context.wrap_socket(socket.create_connection(host.address.split(":"), WAIT_TIMEOUT_S),
                             server_hostname="127.0.0.1") as connection:
        connection.sendall(session.data_to_send())
        events = []
        with contextlib.suppress(ConnectionResetError):
            while data := connection.recv(MIB):
                events += session.receive_data(data)

    assert sum(isinstance(event, h2.events.ResponseReceived) for event in events) < 500


def field(number, text):
    return bytes([number << 3 | 2, len(text)]) + text.encode()


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_health_and_reflection_describe_the_engine(host, version):
    token = host.token("--read-only")
    reflection = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    serving = b"\x08\x01"

    assert host.call("/grpc.health.v1.Health/Check", b"", token) == serving
    assert host.call("/grpc.health.v1.Health/Watch", field(1, "tine.v1.Vms"), token) == serving
    assert b"tine.v1.Processes" in host.call(reflection, field(7, "*"), token)
    assert b"no such" in host.call(reflection, field(4, "tine.v1.Vmsx"), token)
    answer = host.call(reflection, field(4, "tine.v1.Images.Build"), token)
    [files] = (each.data for each in descriptor_pb2.FileDescriptorSet.FromString(answer)
               .UnknownFields() if each.field_number == 4)
    assert [file.name for file in descriptor_pb2.FileDescriptorSet.FromString(files).file] == [
        "tine/v1/images.proto", "tine/v1/vms.proto"]


def test_metrics_count_operations_pauses_store_and_pool(host, remote, far):
    token = host.token("--read-only")
    before = host.scrape(token)[1]

    snapshot = remote.json("snapshot", far)
    remote.refuses("inspect", "nothing")
    after = wait_for(lambda: (samples := host.scrape(token)[1])["tine_pool_processes"] and samples)

    def growth(name):
        return after[name] - before.get(name, 0)
    assert growth('tine_operations_total{method="tine.v1.Vms/TakeSnapshot",status="ok"}') == 1
    assert growth('tine_operations_total{method="tine.v1.Vms/Inspect",status="not_found"}') == 1
    assert growth('tine_operation_seconds_bucket{method="tine.v1.Vms/TakeSnapshot",le="+Inf"}') == 1
    assert growth("tine_pause_seconds_sum") == pytest.approx(snapshot["pause_ms"] / 1000)
    assert after['tine_vms{state="running"}'] == 1
    assert after["tine_pool_hits_total"] + after["tine_pool_misses_total"] >= 1
    assert min(after["tine_store_bytes"], after["tine_cache_bytes"]) > MIB


def test_tokens_outlast_an_engine_that_is_stopped_from_afar():
    with disposable_home() as local:
        host = Host(local)
        token, pid = host.token(), local.engine_pid()

        host.client(token).run("engine", "stop")
        wait_for(lambda: not process_exists(pid))
        assert "cannot reach the engine" in host.client(token).refuses("ls")
        host.address = local.json("engine start")["listen_address"]
        assert host.client(token).names() == []

        local.run("engine", "stop")
        host.certificate.unlink()
        assert "certificate.pem" in local.refuses("ls")
