"""Reading and writing a set's files, with errors that name the file."""

import codecs
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from longwatch.errors import InputError
from longwatch.quality.files import replacing

Location = str | os.PathLike[str]
_T = TypeVar("_T")


def read_text(path: Location) -> str:
    try:
        data = Path(path).read_bytes()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: Location, text: str) -> None:
    with replacing(Path(path)) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def read_json(path: Location, kind: type[_T], what: str) -> _T:
    try:
        return msgspec.json.decode(read_text(path), type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not {what}: {error}.") from error


def write_json(path: Location, value: object) -> None:
    write_text(path, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")
