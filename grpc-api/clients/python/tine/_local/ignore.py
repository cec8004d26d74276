"""A .dockerignore, read as the command reads it. Paths are relative, with no slash at an end."""
import posixpath
import re
from typing import NamedTuple

from .._errors import InvalidArgumentError

_STARS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_TOKEN = re.compile(r"\*\*/|\*\*|\[\^?(?:\\.|[^\\])(?:\\.|[^\]\\])*\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(r"\\?(.)(?:-\\?(.))?", re.DOTALL)


class _Pattern(NamedTuple):
    wildcard: re.Pattern[str]
    prefix: str  # up to its first wildcard
    is_exception: bool


class Ignore:
    def __init__(self, text: str) -> None:
        self._patterns: list[_Pattern] = []  # the last line first
        for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
            try:
                self._add(line)
            except re.error:
                raise InvalidArgumentError(
                    f"line {number} of .dockerignore is malformed: {line.strip()!r}") from None

    def _add(self, line: str) -> None:
        if line.startswith("#") or not (line := line.strip()):
            return
        pattern = line.removeprefix("!").lstrip()
        if not pattern:
            raise re.error("no pattern")
        clean = posixpath.normpath(pattern.lstrip("/"))
        # Neither the context as a whole nor anything outside it can be left out.
        if clean.split("/")[0] not in (".", ".."):
            regex = "".join(map(_translate, _TOKEN.findall(clean))) + r"(?:/|\Z)"
            prefix = re.split(r"[*?[\\]", clean)[0]
            self._patterns.insert(0, _Pattern(re.compile(regex, re.DOTALL), prefix, line[0] == "!"))

    def excludes(self, path: str) -> bool:
        """The last line that matches the path, or a folder above it, decides."""
        return next((not pattern.is_exception for pattern in self._patterns
                     if pattern.wildcard.match(path)), False)

    def may_except_within(self, folder: str) -> bool:
        inside = folder + "/"
        for wildcard, prefix, is_exception in self._patterns:
            if not is_exception and wildcard.match(folder):
                return False
            if is_exception and (inside.startswith(prefix) or prefix.startswith(inside)):
                return True
        return False


def _translate(token: str) -> str:
    if token in ("[", "\\"):
        raise re.error("cut short")
    if token[0] != "[":
        return _STARS.get(token) or re.escape(token[-1])
    members = _MEMBER.findall(token[1:-1].removeprefix("^"))
    ranges = "".join(f"{re.escape(low)}-{re.escape(high or low)}" for low, high in members)
    return f"[^/{ranges}]" if token[1] == "^" else f"[{ranges}]"
