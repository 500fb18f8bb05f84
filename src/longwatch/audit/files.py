"""Reads the JSON values of a file one at a time, each with its line: JSON or JSONL, plain or gzipped."""

import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any, TextIO

import msgspec

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_CHARS = 1 << 20
_LONGEST_LITERAL = 16
_SPACE = re.compile(r"[\s\ufeff]*")
_NOT_UTF8 = "not UTF-8; save the file as UTF-8"


@dataclass(frozen=True)
class Problem:
    """Something that could not be read."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.message}" if self.line else self.message


@dataclass(frozen=True)
class Value:
    line: int
    data: Any
    opens_list: bool = False  # a top-level list is given item by item, and this is the first


def read_values(path: str | PathLike[str]) -> Iterator[Value | Problem]:
    name = str(path)
    try:
        with open(path, "rb") as file:
            data: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            # Undecodable bytes are kept as surrogates, so that they spoil only their own line.
            with io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), errors="surrogateescape") as text:
                head: list[str] = []
                while sum(bool(line.strip()) for line in head) < 2 and (line := text.readline(_CHUNK_CHARS)):
                    head.append(line)
                if _is_document(head):
                    yield from _Document(name, "".join(head), text).values()
                else:
                    yield from _lines(name, itertools.chain(io.StringIO("".join(head) + text.readline()), text))
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        yield Problem(name, None, f"cannot read {name}: {getattr(error, 'strerror', None) or error}")


def _is_document(head: list[str]) -> bool:
    first, second, *_ = [line.rstrip() for line in head if line.strip()] + ["", ""]
    if first.lstrip().startswith("["):
        return not _is_json(first)
    return first.lstrip().startswith("{") and first.endswith(("{", "[", ",")) and not _is_json(second)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _decode(text: str) -> Any:
    data = text.encode()
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # Loggers write NaN, and cut text in the middle of a surrogate pair. Neither can be sent or measured.
        lenient = json.loads(text, parse_constant=lambda _: None)
        return json.loads(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))


def _lines(name: str, lines: Iterable[str]) -> Iterator[Value | Problem]:
    for number, line in enumerate(lines, start=1):
        if not (line := line.lstrip("\ufeff").rstrip()):  # files that were joined have a mark at each seam
            continue
        try:
            data = _decode(line)
        except UnicodeError:
            yield Problem(name, number, _NOT_UTF8)
        except json.JSONDecodeError as error:
            yield Problem(name, number, f"not JSON ({error.msg}, column {error.colno})")
        except (ValueError, RecursionError) as error:
            yield Problem(name, number, f"not usable JSON ({error})")
        else:
            if isinstance(data, list):
                yield from (Value(number, item, not index) for index, item in enumerate(data))
            else:
                yield Value(number, data)


class _Document:
    """JSON that spans lines. Unlike a streaming parser's events, `raw_decode` tells where each item starts."""

    def __init__(self, name: str, head: str, rest: TextIO) -> None:
        self._name, self._text, self._rest = name, head, rest
        self._at, self._line = 0, 1

    def values(self) -> Iterator[Value | Problem]:
        try:
            while mark := self._peek():
                if mark == "[":
                    yield from self._items()
                else:
                    yield self._value(False)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError):
                self._move(error.pos)
            cause = getattr(error, "msg", error)
            yield Problem(self._name, self._line, f"not JSON ({cause}); the rest of the file was not read")

    def _items(self) -> Iterator[Value | Problem]:
        self._move(self._at + 1)
        first = True
        while (mark := self._peek()) != "]":
            if not first:
                if mark != ",":
                    raise ValueError("expected a comma or the end of the list")
                self._move(self._at + 1)
                self._peek()
            yield self._value(first)
            first = False
        self._move(self._at + 1)

    def _value(self, opens_list: bool) -> Value | Problem:
        while True:
            try:
                _, end = json.JSONDecoder().raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_LITERAL
                if not (cut and self._read()):
                    raise
        line, text = self._line, self._text[self._at : end]
        self._move(end)
        try:
            return Value(line, _decode(text), opens_list)
        except UnicodeEncodeError as error:
            return Problem(self._name, line + text.count("\n", 0, error.start), _NOT_UTF8)

    def _peek(self) -> str:
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._move(space.end())
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        # Doubling keeps the repeated attempts at one long value linear.
        if more := self._rest.read(max(_CHUNK_CHARS, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
