"""Follows a page of the manual as its reader would, in one shell.

In a `console` block, a line that starts with `$ ` is a command, which goes on after a backslash.
It must exit with 0. The lines below it, if there are any, are all that it prints on stdout; `...`
there stands for any text, and white space may differ. A block with `title="NAME"` after its
language is saved as the file NAME. Other blocks are only shown.
"""
import collections
import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile

from harness import CHECKOUT, COMMAND_TIMEOUT_S

Block = collections.namedtuple("Block", "section language title text")

HEADING_OR_BLOCK = re.compile(
    r'^#+ ([^\n]+)|^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND_AND_OUTPUT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def blocks(page):
    """The fenced blocks of `page`, a path in the checkout, each with the heading above it."""
    section = None
    for match in HEADING_OR_BLOCK.finditer((CHECKOUT / page).read_text()):
        if match[1]:
            section = match[1]
        else:
            yield Block(section, *match.groups()[1:])


def agrees(stated, printed):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in stated.split("..."))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


class Reader:
    def __init__(self, shell, page, folder, replacements):
        self.shell = shell
        self.folder = folder
        self.replacements = replacements
        self.unread = [block for block in blocks(page)
                       if block.language == "console" or block.title]

    def follow(self, *sections):
        """Follows the sections with these headings, or else all that is left. Returns what each
        command printed."""
        chosen = [block for block in self.unread if block.section in sections or not sections]
        assert chosen and {block.section for block in chosen} >= set(sections)
        self.unread = [block for block in self.unread if block not in chosen]
        return [printed for block in chosen for printed in self.follow_block(block)]

    def follow_block(self, block):
        text = block.text
        for old, new in self.replacements.items():
            text = text.replace(old, str(new))
        if block.title:
            (self.folder / block.title).write_text(text)
            return
        assert text.startswith("$ "), text
        for command, stated in COMMAND_AND_OUTPUT.findall(text):
            printed = self.run(command)
            assert not stated.strip() or agrees(stated, printed), f"{command} printed:\n{printed}"
            yield printed

    def run(self, command):
        """Runs a command in the reader's shell, and returns what it printed."""
        with tempfile.NamedTemporaryFile("r") as output:
            print(f"eval {shlex.quote(command)} < /dev/null > {output.name}; echo $?",
                  file=self.shell.stdin, flush=True)
            assert select.select([self.shell.stdout], [], [], COMMAND_TIMEOUT_S)[0], command
            status, printed = self.shell.stdout.readline(), output.read()
        assert status == "0\n", f"{command} failed, and printed:\n{printed}"
        return printed


@contextlib.contextmanager
def reading(page, tine, folder, replacements=None):
    """Yields a Reader in `folder`, who must follow the whole page. `replacements` maps text of the
    page, such as a port, to what this run needs. Programs left in the background are ended."""
    with subprocess.Popen(["bash", "-o", "pipefail"], cwd=folder, env=tine.script_environment(),
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          start_new_session=True) as shell:
        try:
            reader = Reader(shell, page, folder, replacements or {})
            yield reader
            assert reader.unread == []
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
