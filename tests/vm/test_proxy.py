"""Guests on a host whose way out is an HTTP proxy. Only the proxy can resolve outside names."""
import base64
import contextlib
import http.server
import ipaddress
import socket
import ssl
import subprocess
import threading

import pytest

from harness import WAIT_TIMEOUT_S, wait_for
from test_secrets import Echo, certify
from world import NO_NAME, REFUSED, World, fetch, wanted_rules

HOSTS = """
11.0.0.8 proxy.test
11.0.0.2 resolved.test near.test
10.7.0.1 private.test
11.0.0.2 mixed.test
10.7.0.1 mixed.test
"""
PROXY_HOSTS = "11.0.0.1 shop.test other.test resolved.test mixed.test intranet\n"
USER, PASSWORD = "guests", "the-proxys-password"
CREDENTIALS = base64.b64encode(f"{USER}:{PASSWORD}".encode())
TINYPROXY, SCRIPTED = 3128, 3129


@pytest.fixture(scope="module")
def world(shared_home, tmp_path_factory):
    """With tinyproxy, which opens tunnels to two ports only, and an HTTPS server."""
    folder = tmp_path_factory.mktemp("world")
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(contextlib.closing(World(folder)))
        world.log = folder / "proxy.log"
        (folder / "proxy.hosts").write_text(PROXY_HOSTS)
        (folder / "proxy.conf").write_text(
            f"Port {TINYPROXY}\nConnectPort 443\nConnectPort 7000\nBasicAuth {USER} {PASSWORD}\n"
            f'LogFile "{world.log}"\nLogLevel Connect\n')
        proxy = stack.enter_context(subprocess.Popen(
            [*world.wrapper, "unshare", "--map-root-user", "--mount", "sh", "-ec",
             "mount --bind $0/proxy.hosts /etc/hosts; exec tinyproxy -d -c $0/proxy.conf", folder]))
        stack.callback(proxy.kill)
        wait_for(lambda: is_listening(world, TINYPROXY))

        world.certificate = certify(folder / "shop.pem", "shop.test")
        world.echo = http.server.ThreadingHTTPServer(None, Echo, bind_and_activate=False)
        world.echo.heard, world.echo.folder = [], None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(world.certificate)
        world.echo.socket.close()
        world.echo.socket = context.wrap_socket(world.listen(443), server_side=True)
        threading.Thread(target=world.echo.serve_forever, daemon=True).start()
        stack.callback(world.echo.shutdown)
        stack.callback(shared_home.run, "engine", "stop")
        yield world


def is_listening(world, port):
    with world.socket(socket.SOCK_STREAM) as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def behind(world, tine):
    """Starts the engine with a proxy."""
    def start(port=TINYPROXY, password=PASSWORD, records=()):
        tine.run("engine", "stop")
        world.reset(HOSTS, records)
        world.log.write_text("")
        login = f"{USER}:{password}@" if password else ""
        url = f"http://{login}proxy.test:{port}"
        return world.start_engine(tine, http_proxy=url, HTTPS_PROXY=url, no_proxy="near.test",
                                  SSL_CERT_FILE=str(world.certificate))
    return start


def requests(world):
    """The first lines of what tinyproxy was sent, without their versions."""
    return {line.partition("): ")[2].rpartition(" ")[0]
            for line in world.log.read_text().splitlines() if "Request (" in line}


def read_head(connection):
    return b"".join(iter(connection.makefile("rb", buffering=0).readline, b"\r\n"))


def test_allowed_names_work_through_the_proxy_and_others_never_reach_it(behind, world):
    tine = behind()
    vm = tine.create("--allow=shop.test", "--allow=resolved.test:80", "--allow=11.0.0.9:81")

    assert fetch(vm, "shop.test", "shop.test:81", "resolved.test", "11.0.0.9:81") == ["hello"] * 4
    assert fetch(vm, "other.test", "resolved.test:81", "11.0.0.1") == [NO_NAME] + [REFUSED] * 2
    assert ipaddress.ip_address(vm.output("getent hosts shop.test").split()[0]).is_global
    with world.listen(7000) as listener:
        client = vm.spawn("cat < /dev/tcp/shop.test/7000")
        with listener.accept()[0] as server:
            server.sendall(b"the server speaks first")
        assert client.communicate(timeout=WAIT_TIMEOUT_S)[0] == b"the server speaks first"

    served = ["shop.test:80", "shop.test:81", "resolved.test:80", "11.0.0.9:81"]
    assert requests(world) == {"CONNECT shop.test:7000", *(f"CONNECT {host}" for host in served),
                               *(f"GET http://{host.removesuffix(':80')}/" for host in served)}
    findings = tine.run("doctor", status=None).stdout
    assert f"through proxy.test:{TINYPROXY}" in findings and PASSWORD not in findings


def test_a_secret_goes_through_the_proxy(behind, world):
    tine = behind()
    tine.run("secret", "set", "PROXIED", input="a-value-for-the-server")
    vm = tine.create("--allow=shop.test", "--secret=PROXIED@shop.test")

    echoed = vm.output('curl -sS -H "Authorization: $PROXIED" https://shop.test/')

    assert world.echo.heard == ["a-value-for-the-server"] and echoed.startswith("tine_secret_")
    assert "only by HTTPS" in vm.output('curl -sS -H "Authorization: $PROXIED" http://shop.test/')
    assert requests(world) == {"CONNECT shop.test:443", "CONNECT shop.test:80"}
    tine.run("secret", "rm", "PROXIED")


def test_private_and_exempt_hosts_are_direct_and_the_policy_still_decides(behind, world):
    tine = behind()
    vm = tine.create("--allow=public")

    assert fetch(vm, "near.test", "private.test", "mixed.test", "intranet") == [
        "hello", REFUSED, REFUSED, REFUSED]
    assert wanted_rules(tine, vm) == {"10.7.0.1:80", "intranet:80"}
    tine.run("policy", vm, "--allow=10.7.0.1")
    assert fetch(vm, "private.test") == ["hello"]
    assert requests(world) == set()


def test_a_name_server_that_never_answers_does_not_stop_a_guest(behind):
    vm = behind(records=None).create("--allow=shop.test")
    assert fetch(vm, "shop.test") == ["hello"]


def test_a_failure_at_the_proxy_is_named(behind):
    tine = behind(password="mistaken")
    vm = tine.create("--allow=shop.test")
    failure = vm.exec("curl -s https://shop.test/", status=int(REFUSED)).stderr
    assert f"cannot reach shop.test:443: the proxy proxy.test:{TINYPROXY} answered 40" in failure
    assert "mistaken" not in failure + tine.run("audit", vm).stdout

    behind(port=SCRIPTED)
    assert "cannot be reached: Connection refused" in vm.exec("curl -s shop.test; true").stderr
    behind()
    assert "only plain HTTP" in vm.exec(
        "exec 3<> /dev/tcp/shop.test/22; echo SSH-2.0-x y z >&3; cat <&3; true").stderr
    assert "only plain HTTP" in vm.exec("cat < /dev/tcp/shop.test/25; true").stderr


def test_a_guest_cannot_use_its_connection_to_the_proxy_for_another_server(behind, world):
    vm = behind(port=SCRIPTED, password=None).create("--allow=shop.test:80")

    def exchange(text, answer):
        """Returns the first head that the proxy got, what else it got, and what the guest got."""
        client = vm.spawn(f"exec 3<> /dev/tcp/shop.test/80; printf '{text}' >&3; cat <&3")
        with listener.accept()[0] as tunnel:
            assert read_head(tunnel).startswith(b"CONNECT shop.test:80 ")
            tunnel.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        rest = b""
        with listener.accept()[0] as proxy, contextlib.suppress(ConnectionResetError):
            head = read_head(proxy)
            proxy.sendall(answer.replace(b"QUOTED", head))
            if b"QUOTED" not in answer:  # which only the connection's end delimits
                rest = proxy.recv(100)
        return head, rest, client.communicate(timeout=WAIT_TIMEOUT_S)[0]

    with world.listen(SCRIPTED) as listener:
        listener.settimeout(WAIT_TIMEOUT_S)
        for text in ("GET http://other.test/ HTTP/1.1", "CONNECT other.test:443 HTTP/1.1",
                     "TRACE / HTTP/1.1", r"POST / HTTP/1.0\r\nTransfer-Encoding: chunked"):
            head, rest, shown = exchange(
                rf"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n{text}\r\n\r\n",
                b"HTTP/1.1 204 No Content\r\n\r\n")
            assert head.startswith(b"GET http://shop.test/ ") and b"other" not in head
            assert rest == b"" and b"HTTP/1.1 400 " in shown

        head, rest, _ = exchange(
            r"GET / HTTP/1.1\r\nUpgrade: x\r\n\r\nGET http://other.test/ HTTP/1.1\r\n\r\n",
            b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
        assert b"Upgrade" not in head and rest == b""

        behind(port=SCRIPTED)
        head, rest, _ = exchange(r"GET / HTTP/1.1\r\n\r\n" * 2, b"HTTP/1.1 204 No Content\r\n\r\n")
        assert b"Connection: close" in head and rest == b""  # which the server might have got

        head, _, shown = exchange(r"GET / HTTP/1.1\r\n\r\n", b"HTTP/1.1 503 Down\r\n\r\nQUOTED")
        assert CREDENTIALS in head
        assert b"Proxy-Authorization: Basic hidden" in shown
