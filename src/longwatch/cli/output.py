"""Where commands write: results to stdout, everything else to stderr."""

import re
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPE_WIDTH = 200


def console(*, stderr: bool = False) -> Console:
    """A console that prints text as it is: ids, replies and errors may hold `[brackets]` or `:colons:`."""
    result = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not result.is_terminal:
        result.width = _PIPE_WIDTH
    return result


def printable(text: str) -> str:
    """Drop control characters, with which a model or a tool could redraw the terminal or reorder a line."""
    return _CONTROL.sub("", text).encode(errors="replace").decode()


def one_line(text: str) -> str:
    """Text from a customer or a model, which must not be able to pass for another row or field."""
    return " ".join(printable(" ".join(text.split())).split())


def utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def print_error(message: str) -> None:
    line = Text.assemble(("error: ", "bold red"), " ".join(printable(message).splitlines()))
    console(stderr=True).print(line, soft_wrap=True)
