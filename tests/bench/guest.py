"""What the benchmark does inside a guest, the same way under Tine and under stock libvirt."""
import abc
import json
import random
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from common import HERE, TIMEOUT_S, BenchError, run_program, wait_for

PAYLOAD = "/opt/bench"
# The number of the visit that stays open, and the records on its page.
HOME_VISIT = 0
HOME_ORDERS = 2000


def build_payload(folder: Path) -> None:
    """Makes `folder`, with all that a guest needs at PAYLOAD."""
    shutil.copytree(HERE / "payload", folder, ignore=shutil.ignore_patterns("*.c"))
    run_program("cc", "-static", "-s", "-O2", "-D_GNU_SOURCE", "-o", folder / "blocks",
                HERE / "payload/blocks.c")
    run_program("chmod", "-R", "a+rX", folder)


def new_seed() -> int:
    return random.getrandbits(63)


class Guest(abc.ABC):
    @abc.abstractmethod
    def execute(self, **start: object) -> Iterable[Any]:
        """The ProcessEvents of a Start with these fields."""

    def run(self, *command: object) -> str:
        """The output of a command, which must succeed."""
        words = [str(word) for word in command]
        events = list(self.execute(command=words, user="root", timeout_ms=TIMEOUT_S * 1000))
        output = b"".join(event.output.data for event in events).decode(errors="replace")
        if not events[-1].HasField("exit") or events[-1].exit.status != 0:
            raise BenchError(f"{words[0]} failed in the guest: {output.strip()}")
        return output

    def blocks(self, pattern: str, path: str, size_mib: int, seed: int) -> float:
        """Runs payload/blocks.c, and returns the bytes a second."""
        return float(self.run(f"{PAYLOAD}/blocks", pattern, path, size_mib, seed))

    def mark(self) -> None:
        """Leaves in memory, and nowhere else, what check() looks for."""
        self.run("touch", "/run/bench-mark")

    def stray(self) -> None:
        """Makes check() fail, until the guest is rolled back."""
        self.run("touch", "/run/bench-stray")

    def check(self, page: bool) -> None:
        """Fails unless commands, memory and disk work and, with `page`, the open page answers."""
        self.run(f"{PAYLOAD}/check.sh", new_seed())
        if page and not self._shows(HOME_VISIT):
            raise BenchError("the browser has lost its page")

    def open_page(self) -> None:
        tab = wait_for("the browser to start", self._find_tab)
        self.run("sh", "-c", 'echo "$0" > /run/bench-tab', tab)
        self.visit(HOME_VISIT, HOME_ORDERS)

    def visit(self, number: int, orders: int) -> None:
        """Returns when the page's script has run."""
        self._devtools("Page.navigate",
                       url=f"file://{PAYLOAD}/page.html?visit={number}&orders={orders}")
        wait_for("a page to load", lambda: self._shows(number))

    def _find_tab(self) -> str | None:
        listing = self.run("sh", "-c", "curl -sf http://127.0.0.1:9222/json/list || echo []")
        return next((tab["id"] for tab in json.loads(listing) if tab["type"] == "page"), None)

    def _shows(self, visit: int) -> bool:
        return f'"value":"{visit}"' in self._devtools("Runtime.evaluate", expression="window.visit")

    def _devtools(self, method: str, **parameters: str) -> str:
        command = {"id": 1, "method": method, "params": parameters}
        return self.run(f"{PAYLOAD}/devtools.sh", json.dumps(command, separators=(",", ":")))
