"""Prints "VERDICT NAME" for each test in meson's testlog.json, a JUnit file or the fuzzers' log.

The verdict is "passed", "failed" or "skipped".
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Result = tuple[str, str]

TAP_LINE = re.compile(r"^(ok|not ok) \d+ (\S+)(.*)$", re.MULTILINE)
FUZZ_LINE = re.compile(r"^(ok|not ok) (\w+)", re.MULTILINE)


def tap_results(output: str) -> Iterator[Result]:
    for outcome, name, directive in TAP_LINE.findall(output):
        if outcome != "ok":
            yield "failed", name
        else:
            yield "skipped" if "# SKIP" in directive else "passed", name


def meson_results(report: Path) -> Iterator[Result]:
    for line in report.read_text().splitlines():
        program = json.loads(line)
        cases = list(tap_results(program.get("stdout") or ""))
        yield from cases
        # A crash, a timeout or a leak shows only in how the program ended.
        if program["result"] != "OK":
            if all(verdict == "passed" for verdict, _ in cases):
                yield "failed", program["name"]
        elif not cases:
            yield "passed", program["name"]


def junit_results(report: Path) -> Iterator[Result]:
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}::{case.get('name')}"
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            yield "failed", name
        else:
            yield "skipped" if "skipped" in marks else "passed", name


def fuzz_results(report: Path) -> Iterator[Result]:
    for outcome, name in FUZZ_LINE.findall(report.read_text(errors="replace")):
        yield "passed" if outcome == "ok" else "failed", f"fuzz {name}"


def main(report: Path) -> None:
    read = {".json": meson_results, ".xml": junit_results, ".log": fuzz_results}[report.suffix]
    try:
        for verdict, name in read(report):
            print(verdict, name)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        print("failed", f"cannot read {report}: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
