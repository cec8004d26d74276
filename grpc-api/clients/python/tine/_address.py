"""Where an engine is, and how to reach it."""
import dataclasses
import os
import re
import socket
import ssl
import subprocess
import weakref
from typing import Any

import grpc

from ._arguments import Path
from ._errors import (FailedPreconditionError, InvalidArgumentError, PermissionDeniedError,
                      UnauthenticatedError, UnavailableError)

_DEFAULT_PORT = 8463
_OPTIONS = [
    ("grpc.max_receive_message_length", 32 << 20),  # a screenshot
    ("grpc.enable_http_proxy", 0),
    # Otherwise a new channel would inherit the failures of an old one, and wait before it tries.
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclasses.dataclass(frozen=True)
class Link:
    """A channel to one run of an engine. It closes once nothing refers to it."""

    channel: Any
    metadata: tuple[tuple[str, str], ...] = ()
    socket_identity: tuple[int, int] | None = None


@dataclasses.dataclass(frozen=True)
class Local:
    home: str

    def link(self, latest: Link | None, may_start: bool) -> Link:
        """Reuses `latest` if its engine still listens, which gRPC tests only by failing a call."""
        link = self._probe(latest)
        if not link and may_start:
            self._start()
            link = self._probe(None)
        if not link:
            raise UnavailableError(f"no engine is running in {self.home}")
        return link

    def _probe(self, latest: Link | None) -> Link | None:
        folder = -1
        try:
            # The home's own path may be too long for a socket, or mean something in a URI.
            folder = os.open(self.home, os.O_PATH | os.O_DIRECTORY)
            path = f"/proc/self/fd/{folder}/tine.sock"
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(path)
            status = os.stat(path)
            identity = (status.st_ino, status.st_mtime_ns)
            if latest and latest.socket_identity == identity:
                return latest
            link = Link(grpc.insecure_channel(f"unix:{path}", _OPTIONS), socket_identity=identity)
            weakref.finalize(link, os.close, folder)
            folder = -1
            return link
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        except OSError as error:
            kind = PermissionDeniedError if isinstance(error, PermissionError) else UnavailableError
            raise kind(f"cannot reach the engine in {self.home}: {error.strerror}") from None
        finally:
            if folder >= 0:
                os.close(folder)

    def _start(self) -> None:
        """Runs `tine`, which detaches the engine and copes with clients that start it at once."""
        try:
            run = subprocess.run(["tine", "engine", "start"], stdin=subprocess.DEVNULL,
                                 env={**os.environ, "TINE_HOME": self.home, "TINE_HOST": ""},
                                 capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise FailedPreconditionError(
                f"no engine is running in {self.home}, and the command 'tine' cannot be run to "
                f"start one ({error.strerror}); put it on PATH, or set TINE_HOST") from None
        if run.returncode != 0:
            raise UnavailableError(run.stderr.strip().removeprefix("tine: ")
                                   or f"'tine engine start' ended with status {run.returncode}")


@dataclasses.dataclass(frozen=True)
class Remote:
    target: str
    token: str = dataclasses.field(repr=False)
    ca_file: str | None

    def link(self, latest: Link | None, may_start: bool) -> Link:
        if latest:
            return latest
        credentials = grpc.ssl_channel_credentials(self._authorities())
        return Link(grpc.secure_channel(f"dns:///{self.target}", credentials, _OPTIONS),
                    metadata=(("authorization", f"Bearer {self.token}"),))

    def _authorities(self) -> bytes | None:
        """By itself gRPC would trust a list of its own, and not the system's."""
        path = self.ca_file or ssl.get_default_verify_paths().cafile
        if not path:
            return None
        try:
            with open(path, "rb") as file:
                text = file.read()
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
        if b"-----BEGIN CERTIFICATE-----" not in text:
            raise InvalidArgumentError(f"{path} has no certificate in PEM format")
        return text


def locate(home: Path | None = None, host: str | None = None, token: str | None = None,
           ca_file: Path | None = None) -> Local | Remote:
    """What is not given comes from the environment, as for the command."""
    if home and host:
        raise InvalidArgumentError("an engine has a home or a host, and not both")
    if not home and (host := host or os.environ.get("TINE_HOST")):
        return _remote(host, token or os.environ.get("TINE_TOKEN"),
                       ca_file or os.environ.get("TINE_CA_FILE"))
    return Local(os.path.abspath(home or os.environ.get("TINE_HOME") or _default_home()))


def _default_home() -> str:
    if os.geteuid() == 0:
        return "/var/lib/tine"
    return (os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")) + "/tine"


def _remote(host: str, token: str | None, ca_file: Path | None) -> Remote:
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", host, re.ASCII)
    if not match or int(match[2] or 0) > 65535:
        raise InvalidArgumentError(f"the engine's host must be HOST or HOST:PORT, not {host!r}")
    if not token:
        raise UnauthenticatedError(f"the engine at {host} needs TINE_TOKEN; make one with "
                                   "'tine token create' on its host")
    if not re.fullmatch("[!-~]+", token):
        raise UnauthenticatedError("the token has a character that no token has")
    return Remote(f"{match[1]}:{match[2] or _DEFAULT_PORT}", token,
                  os.path.abspath(ca_file) if ca_file else None)
