"""targets.py QUESTION BUILD: answers from what meson has written in that folder."""

import json
import sys
from pathlib import Path
from typing import Any


def read(build: Path, name: str) -> Any:
    return json.loads((build / name).read_text())


def print_outputs(build: Path, targets: list[Any]) -> None:
    for target in targets:
        print(*(Path(output).relative_to(build) for output in target["filename"]))


def programs(build: Path) -> None:
    """All that is built by default, but the unit tests."""
    print_outputs(build, [
        target for target in read(build, "meson-info/intro-targets.json")
        if target["build_by_default"] and "/tests/unit/" not in target["defined_in"]])


def installed(build: Path) -> None:
    """What `meson install` needs."""
    print_outputs(build, [target for target in read(build, "meson-info/intro-targets.json")
                          if target["installed"]])


def threads(build: Path) -> None:
    """What the tests of the suite `threads` need."""
    needed = {name for test in read(build, "meson-info/intro-tests.json")
              if "tine:threads" in test["suite"] for name in test["depends"]}
    print_outputs(build, [target for target in read(build, "meson-info/intro-targets.json")
                          if target["id"] in needed])


def commands(build: Path) -> None:
    """The compilation database, with only the first command for each file."""
    first = {entry["file"]: entry for entry in reversed(read(build, "compile_commands.json"))}
    json.dump(list(first.values()), sys.stdout)


if __name__ == "__main__":
    answers = {answer.__name__: answer for answer in (programs, installed, threads, commands)}
    answers[sys.argv[1]](Path(sys.argv[2]).resolve())
