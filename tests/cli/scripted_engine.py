"""A grpcio server for tine.v1 whose answers each test scripts, and a way to run tine against it."""

import fcntl
import json
import os
import re
import select
import struct
import subprocess
import sys
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TINE_BUILD", ROOT / "build")).resolve()
# How long a test waits before it calls something a hang.
PATIENCE_S = 60


def load_api():
    """The package's services and message classes, in a pool that no other suite shares."""
    folder = ROOT / "grpc-api/proto"
    protos = sorted(folder.glob("tine/v1/*.proto"))
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(["protoc", f"-I{folder}", f"-o{output.name}", *protos], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    services = [service for file in files for service in file.service]
    return services, message_factory.GetMessages(list(files))


SERVICES, MESSAGES = load_api()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Engine:
    """`engine["Vms.Fork"] = answer` takes a dict, a list of them for a stream, or a function of
    grpcio's request and context that returns those. `requests` has what each method received."""

    def __init__(self, socket_path):
        self.answers = {}
        self.requests = {}
        self["Audit.ListDenials"] = {}  # asked after every command
        self.server = grpc.server(ThreadPoolExecutor(32), [self.serve(s) for s in SERVICES])
        self.server.add_insecure_port(f"unix:{socket_path}")
        self.server.start()

    def __setitem__(self, method, answer):
        self.answers[method] = answer
        self.requests[method] = []

    def serve(self, service):
        methods = {m.name: self.handle(f"{service.name}.{m.name}", m) for m in service.method}
        return grpc.method_handlers_generic_handler(f"tine.v1.{service.name}", methods)

    def handle(self, name, method):
        def receive(data):
            request = MESSAGES[method.input_type[1:]].FromString(data)
            self.requests[name].append(request)
            return request

        def respond(request, context):
            answer = self.answers[name]
            answer = answer(request, context) if callable(answer) else answer
            return iter(answer) if method.server_streaming else answer

        def send(fields):
            return MESSAGES[method.output_type[1:]](**fields).SerializeToString()

        shape = ("stream" if s else "unary" for s in (method.client_streaming,
                                                      method.server_streaming))
        return getattr(grpc, "{}_{}_rpc_method_handler".format(*shape))(respond, receive, send)


def refuse(code, message):
    return lambda request, context: context.abort(getattr(grpc.StatusCode, code), message)


class Tine:
    def __init__(self, home, program=BUILD / "tine"):
        self.program = program
        self.environment = {**os.environ, "TINE_HOME": str(home), "TERM": "vt100"}
        for name in ("TINE_HOST", "NO_COLOR"):
            self.environment.pop(name, None)
        self.started = []

    def start(self, *arguments, wrapper=(), **options):
        streams = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        command = [*wrapper, self.program, *arguments]
        self.started.append(subprocess.Popen(command, env=self.environment, **streams | options))
        return self.started[-1]

    def __call__(self, *arguments, status=0, stdin=b""):
        """Returns stdout and stderr, as text that keeps every byte."""
        process = self.start(*arguments)
        stdout, stderr = map(os.fsdecode, process.communicate(stdin, PATIENCE_S))
        assert process.returncode == status, stderr
        return stdout, stderr

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options)[0])

    def verbs(self):
        found = re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", self("help")[0], re.MULTILINE)
        assert {"create", "proc logs", "engine status"} < set(found)
        return found

    def error(self, *arguments, status=1):
        stdout, stderr = self(*arguments, status=status)
        assert stdout == "" and stderr.startswith("tine: ") and stderr.count("\n") == 1, stderr
        return stderr

    def close(self):
        for process in self.started:
            with process:
                process.kill()


class Terminal:
    """A pseudo-terminal, with the test at its keyboard and screen."""

    def __init__(self):
        self.keyboard, self.device = os.openpty()
        self.screen = b""
        self.resize(30, 100)

    def start(self, tine, *arguments):
        streams = {name: self.device for name in ("stdin", "stdout", "stderr")}
        return tine.start(*arguments, **streams)

    def resize(self, rows, columns):
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def is_raw(self):
        return not termios.tcgetattr(self.device)[3] & termios.ICANON

    def type(self, keys):
        os.write(self.keyboard, keys)

    def mark(self):
        """Reads all that has been written so far. The screen then ends in <mark>."""
        os.write(self.device, b"<mark>")
        self.expect(b"<mark>")

    def expect(self, text):
        while text not in self.screen:
            assert select.select([self.keyboard], [], [], PATIENCE_S)[0], self.screen
            self.screen += os.read(self.keyboard, 4096)

    def close(self):
        os.close(self.keyboard)
        os.close(self.device)


def serve_as_tined(home, ready_fd):
    """Stands in for tined: takes the home's lock, and serves until it is shut down."""
    lock = open(home / "lock", "w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.write(ready_fd, b"busy\n")
        return
    engine = Engine(home / "tine.sock")
    engine["Engine.GetStatus"] = {"pid": os.getpid(), "home": str(home)}
    engine["Engine.Shutdown"] = {}
    print("serving", file=sys.stderr, flush=True)
    os.write(ready_fd, b"ready\n")
    os.close(ready_fd)
    wait_until(lambda: engine.requests["Engine.Shutdown"])
    engine.server.stop(PATIENCE_S).wait()


if __name__ == "__main__":
    serve_as_tined(Path(sys.argv[2]), int(sys.argv[4]))
