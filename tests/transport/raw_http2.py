"""An HTTP/2 client that sends what it is told to, and opens a window only when asked."""

import socket
import struct
from collections import defaultdict
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events

from interop import PATIENCE_S


def frame(message):
    packed = message.SerializeToString()
    return struct.pack(">BI", 0, len(packed)) + packed


@dataclass
class Answer:
    fields: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    reset: int | None = None
    over: bool = False

    @property
    def status(self):
        return int(self.fields["grpc-status"])


class RawClient:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(str(path))
        self.http = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.http.initiate_connection()
        self.http.increment_flow_control_window(2**30)
        self.answers = defaultdict(Answer)
        self.reading = set()
        self.pongs = 0
        self.settle()

    def receive(self):
        self.socket.sendall(self.http.data_to_send())
        received = self.socket.recv(2**16)
        assert received, "the server hung up"
        for event in self.http.receive_data(received):
            self.note(event)

    def note(self, event):
        answer = self.answers[getattr(event, "stream_id", 0)]
        if isinstance(event, (h2.events.ResponseReceived, h2.events.TrailersReceived)):
            answer.fields.update(event.headers)
        elif isinstance(event, h2.events.DataReceived):
            answer.body += event.data
            if event.stream_id in self.reading:
                self.http.acknowledge_received_data(len(event.data), event.stream_id)
        elif isinstance(event, h2.events.StreamEnded):
            answer.over = True
        elif isinstance(event, h2.events.StreamReset):
            answer.over, answer.reset = True, event.error_code
        elif isinstance(event, h2.events.PingAckReceived):
            self.pongs += 1

    def settle(self):
        """Returns when the server has acted on all that was sent, and its reaction has arrived."""
        for _ in range(2):
            awaited = self.pongs + 1
            self.http.ping(bytes(8))
            while self.pongs < awaited:
                self.receive()

    def start(self, method, headers=None):
        stream = self.http.get_next_available_stream_id()
        usual = {":method": "POST", ":scheme": "http", ":authority": "localhost",
                 ":path": f"/grpc.testing.TestService/{method}", "content-type": "application/grpc"}
        fields = usual | (headers or {})
        self.http.send_headers(stream, [item for item in fields.items() if item[1] is not None])
        return stream

    def send(self, stream, body):
        """Sends until the server keeps the window shut, and returns the rest."""
        body = memoryview(body)
        while body:
            if self.http.local_flow_control_window(stream) == 0:
                self.settle()
            room = min(self.http.local_flow_control_window(stream), 2**14)
            if room == 0:
                break
            self.http.send_data(stream, bytes(body[:room]))
            body = body[room:]
        return body

    def read(self, stream):
        """Opens the stream's window from now on."""
        self.reading.add(stream)
        if unread := len(self.answers[stream].body):
            self.http.acknowledge_received_data(unread, stream)

    def wait(self, stream):
        while not self.answers[stream].over:
            self.receive()
        return self.answers[stream]

    def call(self, method, body, headers=None):
        stream = self.start(method, headers)
        self.read(stream)
        assert not self.send(stream, body)
        self.http.end_stream(stream)
        return self.wait(stream)
