"""Debian's docker-registry, on the loopback."""
import contextlib
import json
import shutil
import socket
import subprocess

from assembler import BUILD

# Unpacking the package spares the host the service that installing it starts.
PROGRAM = shutil.which("docker-registry") or f"{BUILD}-registry/usr/bin/docker-registry"


@contextlib.contextmanager
def serve_registry(folder, **settings):
    """Yields its HOST:PORT."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    path = folder / "registry.yml"
    path.write_text(json.dumps({
        "version": "0.1", "http": {"addr": address} | settings.pop("http", {}),
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}}} | settings))
    log = folder / "registry.log"
    with log.open("w") as output:
        server = subprocess.Popen([PROGRAM, "serve", path], stdout=output, stderr=output)
    try:
        while "listening on" not in log.read_text():
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(0.05)
            assert server.returncode is None, log.read_text()
        yield address
    finally:
        server.kill()
        server.wait()


def push(source, reference, *options):
    subprocess.run(["skopeo", "copy", "--quiet", "--dest-tls-verify=false", *options, source,
                    f"docker://{reference}"], check=True)
