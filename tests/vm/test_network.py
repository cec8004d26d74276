"""What a guest can reach. The engine runs in a network namespace, where every server is ours."""
import contextlib
import hashlib
import ipaddress
import random
import socket
import subprocess

import dns.flags
import dns.message
import dns.rcode
import pytest

from git_package import make_repository
from harness import MIB, WAIT_TIMEOUT_S, kill, process_status, wait_for
from namespace import OWN_ADDRESS
from world import NO_NAME, REFUSED, World, fetch, wanted_rules

HOST = "host.tine.internal"
HOSTS = f"""
11.0.0.1 shop.test api.shop.test other.test
2a00:7::1 six.test
127.0.0.1 loopback.test
10.7.0.1 private.test
169.254.7.1 link.test
::ffff:10.7.0.1 mapped.test
{OWN_ADDRESS} own.test
"""
RAW_PORT = 7000
RECORDS = [
    "shop.test. MX 10 mail.shop.test.",
    'shop.test. TXT "v=spf1 -all"',
    'shop.test. CAA 0 issue "ca.test"',
    "shop.test. AAAA 2a00:7::1",
    "shop.test. HTTPS 1 . ipv4hint=11.0.0.1",
    "_xmpp._tcp.shop.test. SRV 0 0 5222 other.test.",
    "_http._tcp.shop.test. SRV 0 0 80 other.test.",
    "_http._tcp.shop.test. SRV 0 0 80 api.shop.test.",
    'other.test. TXT "unseen"',
    "9.0.0.11.in-addr.arpa. PTR nine.test.",
    "1.0.7.10.in-addr.arpa. PTR private.test.",
    *(f'api.shop.test. TXT "{number:0200}"' for number in range(5)),
]


@pytest.fixture(scope="module")
def world(shared_home, tmp_path_factory):
    shared_home.run("engine", "stop")
    world = World(tmp_path_factory.mktemp("world"))
    yield world
    shared_home.run("engine", "stop")
    world.close()


@pytest.fixture
def tine(world, tine):
    world.reset(HOSTS, RECORDS)
    return world.start_engine(tine)


@pytest.fixture
def accept(world):
    """Returns the next connection to RAW_PORT."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(world.listen(RAW_PORT))
        listener.settimeout(WAIT_TIMEOUT_S)

        def next_connection():
            connection = stack.enter_context(listener.accept()[0])
            connection.settimeout(WAIT_TIMEOUT_S)
            return connection
        yield next_connection


def create(tine, *rules):
    return tine.create(*(f"--allow={rule}" for rule in rules))


def perl(program):
    return f"perl -MIO::Socket -E '{program}'"


def address_of(vm, name):
    return vm.output(f"getent ahostsv4 {name}").split()[0]


def ask(vm, *questions, protocol="udp"):
    """Sends each "NAME TYPE" to the guest's name server, and returns the answers."""
    queries = [dns.message.make_query(*question.split()).to_wire().hex() for question in questions]
    exchange = {"udp": "$s->send($_); $s->recv($_, 65535)",
                "tcp": 'print $s pack "n/a", $_; read $s, $_, 2; read $s, $_, unpack "n"'}
    answers = vm.output(perl(f"""
        $s = IO::Socket::INET->new(PeerAddr => "10.0.2.3:53", Proto => "{protocol}");
        for (map {{ pack "H*", $_ }} @ARGV) {{ {exchange[protocol]}; say unpack "H*" }}""")
                        + " " + " ".join(queries))
    return [dns.message.from_wire(bytes.fromhex(answer)) for answer in answers.split()]


def records(answer):
    """Their texts, or the name of the error."""
    if answer.rcode():
        return dns.rcode.to_text(answer.rcode())
    assert answer.additional == answer.authority == []
    return sorted(str(record) for group in answer.answer for record in group)


def start_reader(vm, accept):
    """Leaves a process blocked in read(), after traffic both ways. Returns the server's end."""
    vm.detach(f"rm -f /run/read; exec 3<> /dev/tcp/shop.test/{RAW_PORT}; echo hello >&3;"
              " cat <&3 &> /run/read; echo ended >> /run/read")
    server = accept()
    assert server.recv(100) == b"hello\n"
    server.sendall(b"welcome\n")
    vm.exec("until grep -qs welcome /run/read; do sleep 0.05; done", "--timeout=100s")
    return server


def await_reader(vm):
    return vm.output("until grep -q ended /run/read; do sleep 0.05; done; cat /run/read",
                     "--timeout=100s")


def test_everything_is_denied_by_default_and_each_denial_names_its_rule(tine, vm, world):
    assert fetch(vm, "shop.test", HOST) == [NO_NAME] * 2
    assert fetch(vm, "11.0.0.1", "10.0.2.2", "10.0.2.3", "10.0.2.16") == [REFUSED] * 4
    assert "refused" in vm.exec("exec 3<> /dev/udp/11.0.0.1/53; echo >&3; cat <&3", status=1).stderr
    assert world.visits == world.queries == []

    assert wanted_rules(tine, vm) == {"shop.test", HOST, "11.0.0.1:80", "11.0.0.1:53", ""}
    tine.run("policy", vm, "--allow", "shop.test", "--allow", HOST, "--allow", "11.0.0.1:80")
    assert fetch(vm, "shop.test", HOST, "11.0.0.1") == ["hello"] * 3


def test_a_rule_allows_what_it_names_and_no_more(tine, world):
    vm = create(tine, "Shop.Test.:80", "*.shop.test", "six.test", "11.0.0.8/29:81")
    allowed = ["shop.test", "api.shop.test:81", "six.test", "11.0.0.9:81"]
    assert fetch(vm, *allowed) == ["hello"] * 4
    assert fetch(vm, "shop.test:81", "11.0.0.1", "11.0.0.9", "11.0.0.16:81") == [REFUSED] * 4
    assert fetch(vm, "other.test", "myshop.test", "absent.shop.test") == [NO_NAME] * 3

    assert len(world.visits) == len(allowed)
    assert set(world.queries) == {"absent.shop.test."}
    assert "shop.test:81" in wanted_rules(tine, vm)
    assert "as in shop.test" in tine.refuses("policy", vm, "--allow", "https://shop.test/cart")


def test_the_hosts_networks_stay_closed_until_a_rule_names_them(tine, world):
    names = ["loopback.test", "private.test", "link.test", "mapped.test", "own.test"]
    addresses = ["10.7.0.1", "169.254.7.1", OWN_ADDRESS]
    vm = create(tine, "public", "0.0.0.0/0", "*.test")
    assert fetch(vm, *names, *addresses, HOST) == [REFUSED] * 8 + [NO_NAME]
    assert world.visits == []
    assert fetch(vm, "shop.test", "11.0.0.1") == ["hello"] * 2
    assert wanted_rules(tine, vm) == {HOST, *(f"{host}:80" for host in (HOST, *addresses))}

    tine.run("policy", vm, f"--allow={HOST}:80", "--allow=10.0.0.0/8", "--allow=169.254.7.1",
             f"--allow={OWN_ADDRESS}")
    assert fetch(vm, *names, *addresses, HOST) == ["hello"] * 9
    assert fetch(vm, "loopback.test:81", "169.254.7.2", "10.0.2.2") == [REFUSED] * 3


def test_a_name_that_is_rebound_to_a_private_address_leads_nowhere(tine, world):
    vm = create(tine, "shop.test")
    cached = address_of(vm, "shop.test")
    world.hosts.write_text("10.7.0.1 shop.test\n")
    fork, = tine.fork(vm)
    assert fetch(fork, cached) == [REFUSED]
    assert wanted_rules(tine, fork) == {"10.7.0.1:80"}


def test_udp_and_dns_over_tcp_work_by_name(tine, world):
    vm = create(tine, "shop.test:9000", "shop.test:9001", "shop.test:80")
    with world.bind(socket.SOCK_DGRAM, 9000) as server:
        server.settimeout(WAIT_TIMEOUT_S)
        client = vm.spawn("exec 3<> /dev/udp/shop.test/9000;"
                          " dd if=/dev/zero bs=5000 count=1 >&3; dd bs=64k count=1 <&3 | wc -c")
        datagram, peer = server.recvfrom(65536)
        assert datagram == bytes(5000)
        with world.socket(socket.SOCK_DGRAM) as answerer:
            answerer.sendto(b"from a stranger", ("127.0.0.1", peer[1]))
        source = socket.inet_pton(socket.AF_INET6, "::ffff:11.0.0.1") + bytes(4)
        server.sendmsg([bytes(9000)], [(socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, source)], 0, peer)
        assert client.communicate(timeout=WAIT_TIMEOUT_S)[0] == b"9000\n"

    closed = vm.exec("exec 3<> /dev/udp/shop.test/9001; echo >&3; cat <&3", status=1)
    assert "refused" in closed.stderr
    assert fetch(vm, "shop.test:9001") == [REFUSED]
    vm.exec("echo options use-vc >> /etc/resolv.conf")
    assert fetch(vm, "shop.test", "other.test") == ["hello", NO_NAME]


def test_a_name_resolves_to_an_address_as_public_or_private_as_its_own(tine):
    vm = create(tine, "*.test", HOST)
    names = ["shop.test", "other.test", "six.test", "private.test", "loopback.test", HOST]

    addresses = [ipaddress.ip_address(*records(answer))
                 for answer in ask(vm, *(f"{name} A" for name in names))]

    assert [address.is_global for address in addresses] == [True] * 3 + [False] * 3
    assert len(set(addresses)) == len(names)


def test_the_other_records_of_allowed_names_are_answered(tine, world):
    vm = create(tine, "shop.test:80", "api.shop.test", "11.0.0.9")
    expected = {
        "shop.test MX": ["10 mail.shop.test."],
        "shop.test TXT": ['"v=spf1 -all"'],
        "shop.test CAA": ['0 issue "ca.test"'],
        "shop.test NS": [],
        "_xmpp._tcp.shop.test SRV": ["0 0 5222 other.test."],
        "_http._tcp.shop.test SRV": ["0 0 80 api.shop.test."],
        "_absent._tcp.shop.test SRV": "NXDOMAIN",
        "9.0.0.11.in-addr.arpa PTR": ["nine.test."],
    }
    assert dict(zip(expected, map(records, ask(vm, *expected)))) == expected

    [truncated] = ask(vm, "api.shop.test TXT")
    assert truncated.flags & dns.flags.TC
    assert len(records(*ask(vm, "api.shop.test TXT", protocol="tcp"))) == 5

    stand_in = ipaddress.ip_address(address_of(vm, "shop.test"))
    world.queries.clear()
    unasked = {
        f"{stand_in.reverse_pointer} PTR": ["shop.test."],
        "shop.test AAAA": [], "shop.test HTTPS": [], "shop.test ANY": [], "shop.test AXFR": [],
        "other.test TXT": "NXDOMAIN",
        "_xmpp._tcp.other.test SRV": "NXDOMAIN",
        "_data._tcp.shop.test TXT": "NXDOMAIN",
    }
    assert dict(zip(unasked, map(records, ask(vm, *unasked)))) == unasked
    tine.run("policy", vm, "--allow", "public")
    assert records(*ask(vm, "1.0.7.10.in-addr.arpa PTR")) == "NXDOMAIN"
    assert world.queries == []


def test_ping_reaches_the_gateway_and_allowed_hosts_where_the_host_permits(tine, world):
    vm = create(tine, "shop.test:80", "six.test", "11.0.0.9")

    def ping(host, status=0):
        return vm.exec(f"ping -c 1 -W 100 -s 1000 -p abcd {host}", status=status)

    assert "1008 bytes from 10.0.2.2" in ping("10.0.2.2").stdout
    assert "ping_group_range" in ping("shop.test", status=1).stderr

    world.permit_pings()
    for host in "shop.test", "six.test", "11.0.0.9":
        result = ping(host)
        assert f"1008 bytes from {host}" in result.stdout and "wrong" not in result.stdout
        assert result.stderr == ""
    denied = ping("11.0.0.1", status=1)
    assert "Packet filtered" in denied.stdout and "--allow 11.0.0.1'" in denied.stderr


def test_a_denial_is_reported_although_the_command_succeeds(tine, sdk):
    vm = create(tine)
    vm.exec("echo deb http://shop.test/debian ./ > /etc/apt/sources.list")

    reports = [line for line in vm.exec("apt-get update -o Acquire::Retries=0").stderr.splitlines()
               if line.startswith("tine:")]

    assert reports == [
        f"tine: denied shop.test; allow it with 'tine policy {vm} --allow shop.test'"]
    assert vm.exec("true").stderr == ""
    with sdk.Client(home=tine.home) as client:
        result = client.get_vm(vm.name).exec("getent hosts other.test; true")
    assert [denial.lookup.rule for denial in result.denials] == ["other.test"]


def test_a_rule_that_can_never_match_is_refused(tine, vm):
    assert HOST in tine.refuses("policy", vm, "--allow", "shop.test", "--allow", "localhost:5432")
    assert "never match" in tine.refuses("create", "--allow", "224.0.0.251")
    assert tine.names() == ["main"] and fetch(vm, "shop.test") == [NO_NAME]


@pytest.mark.suite("slow")
def test_apt_installs_git_and_git_clones(tine, world):
    vm = create(tine, "shop.test:80", f"{HOST}:81")
    make_repository(world.www / "debian", vm.output("ldconfig -p").split())
    subprocess.run("git init -q project; cd project; echo cloned > note; git add note;"
                   " git -c user.name=A -c user.email=a@example.com commit -qm Note;"
                   " git update-server-info", shell=True, check=True, cwd=world.www)

    vm.exec("rm -f /etc/apt/sources.list.d/*;"
            " echo 'deb [trusted=yes] http://shop.test/debian ./' > /etc/apt/sources.list;"
            " apt-get update && apt-get install -y git")
    assert vm.output(f"git clone -q http://{HOST}:81/project/.git && cat project/note") == "cloned"
    denied = vm.exec("git clone http://other.test/project/.git other", status=128)
    assert "Could not resolve host" in denied.stderr


def test_either_side_can_close_its_half_and_no_byte_is_lost(tine, accept):
    vm = create(tine, "shop.test")
    data = random.randbytes(4 * MIB)
    client = vm.spawn(perl(f"""
        sub dial {{ $s = IO::Socket::INET->new("shop.test:{RAW_PORT}") }}
        dial; undef $/; print $s scalar <$s>; $s->shutdown(1);
        dial; print $s "asked"; $s->shutdown(1); print <$s>""") + " | sha256sum")
    first = accept()
    first.sendall(data)
    first.shutdown(socket.SHUT_WR)
    assert first.makefile("rb").read() == data

    with accept() as second:
        assert second.recv(100, socket.MSG_WAITALL) == b"asked"
        second.sendall(data)
    digest = client.communicate(timeout=WAIT_TIMEOUT_S)[0].split()[0]
    assert digest.decode() == hashlib.sha256(data).hexdigest()


@pytest.mark.suite("slow")
def test_siblings_cannot_reach_each_other_even_through_a_private_forward(tine, world):
    vm = create(tine, HOST, "public", "10.0.0.0/8", "loopback.test")
    sibling, = tine.fork(vm)
    sibling.detach(perl(r"""$l = IO::Socket::INET->new(LocalPort => 80, Listen => 9);
        while ($c = $l->accept) { print $c "HTTP/1.0 200 OK\r\n\r\nhello"; <$c> }"""))
    wait_for(lambda: sibling.output("ss -Hltn sport 80"))
    port = int(tine.run("forward", sibling, 80).stdout.split(":")[1])
    with world.socket(socket.SOCK_STREAM) as owner:
        owner.connect(("127.0.0.1", port))
        assert owner.recv(4, socket.MSG_WAITALL) == b"HTTP"

    ways = [f"{host}:{port}" for host in (HOST, "loopback.test", "10.0.2.2")] + ["10.0.2.15"]
    assert fetch(vm, *ways, HOST) == [REFUSED] * 4 + ["hello"]


def test_revoking_a_rule_resets_its_connections_and_voids_cached_answers(tine, accept):
    vm = create(tine, "shop.test", "other.test")
    cached = address_of(vm, "shop.test")
    server = start_reader(vm, accept)
    tine.run("policy", vm, "--revoke", "other.test")
    server.sendall(b"unharmed\n")
    wait_for(lambda: vm.succeeds("grep unharmed /run/read"))

    tine.run("policy", vm, "--revoke", "shop.test")
    with pytest.raises(ConnectionResetError):
        server.recv(1)
    assert "reset by peer" in await_reader(vm)
    assert fetch(vm, cached, "shop.test") == [REFUSED, NO_NAME]


def test_a_secret_allows_nothing_and_goes_only_to_its_host(tine, accept):
    tine.run("secret", "set", "NETWORKED", input="hunter2")
    vm = tine.create("--secret", f"NETWORKED@shop.test:{RAW_PORT}")
    assert fetch(vm, "shop.test") == [NO_NAME]
    tine.run("policy", vm, "--allow", "shop.test", "--allow", "other.test")

    for host in "other.test", "shop.test":
        client = vm.spawn(f'curl -s -H "Key: $NETWORKED" -H "Host: {host}" other.test:{RAW_PORT}')
        with accept() as server:
            assert b"Key: tine_secret_" in server.recv(1000)
        client.communicate(timeout=WAIT_TIMEOUT_S)

    for name in "other.test", "shop.test":  # they have the same address
        client = vm.spawn(f'curl -s -H "Key: $NETWORKED" {name}:{RAW_PORT}')
        head = b"".join(iter(accept().makefile("rb").readline, b"\r\n"))
        assert (b"hunter2" in head) == (name == "shop.test")
        tine.run("policy", vm, "--revoke", name if name == "other.test" else "NETWORKED")
        client.communicate(timeout=WAIT_TIMEOUT_S)
        assert client.returncode == 56  # the connection was reset
    tine.run("secret", "rm", "NETWORKED")


def test_forks_get_the_policy_the_names_and_a_reset_while_the_parent_goes_on(tine, accept):
    vm = create(tine, "shop.test")
    cached = address_of(vm, "shop.test")
    server = start_reader(vm, accept)
    fork, = tine.fork(vm)
    offline, = tine.fork(vm, "--no-network")

    assert "reset by peer" in await_reader(fork) and "reset by peer" in await_reader(offline)
    assert fetch(fork, cached, "shop.test") == ["hello"] * 2
    assert fetch(offline, cached, "shop.test") == [REFUSED, NO_NAME]
    server.sendall(b"goodbye\n")
    server.close()
    assert await_reader(vm).split() == ["welcome", "goodbye", "ended"]


@pytest.mark.parametrize("cut", ["resume", "rollback", "restart", "kill"])
def test_a_cut_connection_is_reset_and_cached_answers_still_work(tine, accept, cut):
    vm = create(tine, "shop.test", "other.test:80")
    cached = address_of(vm, "other.test")
    start_reader(vm, accept)
    if cut == "resume":
        tine.run("suspend", vm)
        tine.run("resume", vm)
    elif cut == "rollback":
        tine.run("rollback", vm, tine.snapshot(vm), "--discard")
    elif cut == "restart":
        tine.run("engine", "stop")
    else:
        kill(tine.engine_pid())

    assert "reset by peer" in await_reader(vm)
    assert fetch(vm, cached, f"{cached}:81") == ["hello", REFUSED]


@pytest.mark.unsanitized
@pytest.mark.suite("slow")
def test_thousands_of_connections_leak_nothing(tine, monkeypatch):
    tine.run("engine", "stop")
    monkeypatch.setitem(tine.environment, "TINE_POOL_SIZE", "0")  # a pool has sockets of its own
    vm = create(tine, "shop.test:80", "shop.test:9")
    engine = tine.engine_pid()

    def sockets():
        return subprocess.run(["find", f"/proc/{engine}/fd", "-lname", "socket:*"],
                              capture_output=True).stdout.count(b"\n")

    def churn(rounds):
        """Each round has one that ends well, one that is dropped, one refused and one denied."""
        assert vm.output(perl(r"""$ip = inet_aton("shop.test");
            sub dial { socket($s, AF_INET, SOCK_STREAM, 0); connect($s, sockaddr_in(shift, $ip)) }
            for (1..%d) { dial(80); syswrite($s, "GET /\r\n\r\n"); $good += <$s> eq "hello";
                          dial(80); setsockopt($s, SOL_SOCKET, SO_LINGER, pack("ii", 1, 0));
                          $good += !dial(9) + !dial(81) }
            print $good""" % rounds)) == str(3 * rounds)
        wait_for(lambda: sockets() <= idle)
        return int(process_status(engine)["RssAnon"].split()[0]) * 1024

    idle = sockets()
    before = churn(50)
    assert churn(500) - before < MIB
