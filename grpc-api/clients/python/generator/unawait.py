"""Turns code for asyncio into code that blocks, line for line."""
import io
import tokenize

WORDS = {
    "async": "",
    "await": "",
    "enter_async_context": "enter_context",
    "AsyncExitStack": "ExitStack",
    "StopAsyncIteration": "StopIteration",
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__anext__": "__next__",
}


def translate(source: str) -> str:
    lines = source.splitlines(keepends=True)
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(source).readline))):
        if token.type == tokenize.NAME and token.string in WORDS:
            (row, start), (_, end) = token.start, token.end
            line, word = lines[row - 1], WORDS[token.string]
            lines[row - 1] = line[:start] + word + (line[end:] if word else line[end:].lstrip(" "))
    return "".join(lines)
