"""The host's end of the agent's protocol (docs/internals/formats.md), as far as the baseline needs
it: one request at a time, whose answers fit in a stream's first credit."""
import random
import socket
import struct
import time
from pathlib import Path
from typing import Any

from common import TIMEOUT_S, BenchError
from messages import agent

START, ESCAPE, ESCAPED = b"\xc1\x53", b"\xc1", b"\xc1\x4c"
HEADER = struct.Struct("<4I")
HELLO, WELCOME, ACK, OPEN, MESSAGE, END = 1, 2, 4, 16, 17, 20
HELLO_INTERVAL_S = 0.1


class Link:
    def __init__(self, path: Path) -> None:
        """Returns when the agent has answered."""
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self._input = b""
        self._sent = self._received = 0
        self._greet()

    def close(self) -> None:
        self._socket.close()

    def request(self, **kind: object) -> list[bytes]:
        """The messages that answer a Request."""
        self._send(OPEN, self._sent, self._sent + 1, agent().Request(**kind).SerializeToString())
        self._sent += 1
        answers = []
        while True:
            frame_type, sequence, payload = self._receive()
            if frame_type < OPEN or sequence != self._received:
                continue
            self._received += 1
            if frame_type == MESSAGE:
                answers.append(payload)
            elif frame_type == END:
                self._send(ACK, self._received, 0, b"")
                status = agent().Status.FromString(payload)
                if status.code != agent().CODE_OK:
                    raise BenchError(f"the stock guest's agent failed: {status.message!r}")
                return answers

    def _greet(self) -> None:
        hello = agent().Hello(protocol=1, nonce=random.getrandbits(64),
                              session=random.getrandbits(64))
        deadline_s = time.monotonic() + TIMEOUT_S
        self._socket.settimeout(HELLO_INTERVAL_S)
        while not self._is_welcomed(hello):
            if time.monotonic() > deadline_s:
                raise BenchError("the stock guest's agent does not answer")
        self._socket.settimeout(TIMEOUT_S)

    def _is_welcomed(self, hello: Any) -> bool:
        try:
            self._send(HELLO, 0, 0, hello.SerializeToString())
            frame_type, _, payload = self._receive()
        except TimeoutError:
            return False
        return frame_type == WELCOME and agent().Welcome.FromString(payload).nonce == hello.nonce

    def _send(self, frame_type: int, sequence: int, stream: int, payload: bytes) -> None:
        body = HEADER.pack(len(payload), frame_type, sequence, stream) + payload
        self._socket.sendall(START + body.replace(ESCAPE, ESCAPED))

    def _receive(self) -> tuple[int, int, bytes]:
        """The type, sequence number and payload of the next whole frame."""
        while True:
            escaped, next_start, rest = self._input.partition(START)[2].partition(START)
            body = escaped.removesuffix(ESCAPE).replace(ESCAPED, ESCAPE)
            if len(body) >= HEADER.size:
                size, frame_type, sequence, _ = HEADER.unpack_from(body)
                if len(body) >= HEADER.size + size:
                    self._input = next_start + rest or ESCAPE * escaped.endswith(ESCAPE)
                    return frame_type, sequence, body[HEADER.size:][:size]
            if next_start:
                self._input = next_start + rest
            elif data := self._socket.recv(1 << 16):
                self._input += data
            else:
                raise BenchError("the stock guest's QEMU has ended")
