"""A small internet of a test's own, in a network namespace, with an engine inside it."""
import contextlib
import http.server
import os
import socket
import threading

import dns.flags
import dns.message
import dns.rcode
import dns.rrset

from harness import Tine
from namespace import Namespace

NO_NAME, REFUSED = "6", "7"  # curl's statuses
PROXY_VARIABLES = {"http_proxy", "https_proxy", "no_proxy"}


class Pages(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        self.server.visits.append(self.path)


class World(Namespace):
    """Has web servers on ports 80 and 81, and a name server for the host."""

    def __init__(self, folder):
        super().__init__(folder)
        self.www = folder / "www"
        self.www.mkdir()
        (self.www / "index.html").write_text("hello")
        self.reset("")
        for serve, server in ((self.serve_pages, self.listen(80)),
                              (self.serve_pages, self.listen(81)),
                              (self.serve_names, self.bind(socket.SOCK_DGRAM, 53))):
            threading.Thread(target=serve, args=[server], daemon=True).start()

    def reset(self, hosts, records=()):
        """`hosts` is for /etc/hosts, and each of the name server's `records` is "NAME TYPE DATA".
        With None for those, it never answers."""
        self.hosts.write_text(f"127.0.1.1 {socket.gethostname()}\n{hosts}")  # libvirt looks it up
        self.records = records and [record.split(maxsplit=2) for record in records]
        self.visits = []
        self.queries = []

    def start_engine(self, tine, **environment):
        """Returns the home as it is seen from inside. Its engine is stopped, or already here."""
        inside = Tine(tine.home, wrapper=self.wrapper)
        inside.environment = {name: value for name, value in inside.environment.items()
                              if name.lower() not in PROXY_VARIABLES} | environment
        engine = inside.json("engine start")["pid"]
        assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in (engine, self.holder.pid)}) == 1
        return inside

    def permit_pings(self):
        """A new namespace permits none."""
        self.run("sh", "-c", 'echo $0 $0 > /proc/sys/net/ipv4/ping_group_range', str(os.getegid()))

    def listen(self, port):
        listener = self.bind(socket.SOCK_STREAM, port)
        listener.listen(1024)
        return listener

    def serve_pages(self, listener):
        while True:
            connection, peer = listener.accept()
            with connection, contextlib.suppress(ConnectionError):
                Pages(connection, peer, self, directory=self.www)

    def serve_names(self, server):
        while True:
            wire, peer = server.recvfrom(512)
            query = dns.message.from_wire(wire)
            self.queries.append(str(query.question[0].name))
            if self.records is not None:
                server.sendto(self.answer(query).to_wire(max_size=4096), peer)

    def answer(self, query):
        """It adds an address, as name servers do, which a guest must not be given."""
        answer = dns.message.make_response(query)
        answer.flags |= dns.flags.RA
        [question] = query.question
        known = [dns.rrset.from_text(name, 60, "IN", kind, data)
                 for name, kind, data in self.records if name == str(question.name)]
        answer.answer = [record for record in known if record.rdtype == question.rdtype]
        if answer.answer:
            answer.additional = [dns.rrset.from_text("other.test.", 60, "IN", "A", "11.0.0.1")]
        answer.set_rcode(dns.rcode.NOERROR if known else dns.rcode.NXDOMAIN)
        return answer


def fetch(vm, *hosts):
    """For each host its page, or curl's status if there is none. A hang would give 28."""
    return vm.output(r"curl -gs -m 100 -w '%{onerror}%{exitcode} ' "
                     + " ".join(f"'http://{host}/'" for host in hosts) + "; true"
                     ).replace("hello", "hello ").split()


def wanted_rules(tine, vm):
    return {event["rule"] for event in tine.json("audit", vm) if event.get("verdict") == "denied"}
