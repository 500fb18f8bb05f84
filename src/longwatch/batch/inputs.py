"""The documents of a job, from a folder, a JSONL file or a CSV file."""

import io
import json
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longwatch import tables
from longwatch.context import media
from longwatch.context.content import read_input
from longwatch.errors import InputError
from longwatch.journal.events import Block

MAX_FILE_BYTES = 64_000_000
_IMAGES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp"}


@dataclass(frozen=True)
class Document:
    """One input: its `text`, or the `path` of a text, PDF or image file."""

    id: str
    text: str | None = None
    path: str | os.PathLike[str] | None = None
    group: str = "default"
    """Its document type, by which accuracy is measured."""


def read_documents(source: str | os.PathLike[str] | Iterable[Document]) -> Iterator[Document]:
    if not isinstance(source, str | os.PathLike):
        yield from source
    elif (path := Path(source)).is_dir():
        yield from _folder(path)
    elif not path.is_file():
        raise InputError(f"There is no file or folder {path}.")
    elif path.suffix.lower() in (".jsonl", ".ndjson"):
        yield from (_row(path, line, row) for line, row in _json_lines(path))
    elif path.suffix.lower() in (".csv", ".tsv"):
        yield from (_row(path, line, row) for line, row in tables.read_rows(path, required=["text"]))
    else:
        raise InputError(f"{path} is not a folder, a .jsonl file or a .csv file.")


def _folder(root: Path) -> Iterator[Document]:
    """A file's group is the first folder that it is in. Hidden files are the system's, not documents."""

    def unlisted(error: OSError) -> None:
        raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.")

    for folder, folders, names in os.walk(root, onerror=unlisted, followlinks=True):
        # A link back to a folder that we are in would never end.
        above = {place.resolve() for place in (Path(folder), *Path(folder).parents)}
        folders[:] = sorted(n for n in folders if not n.startswith(".") and Path(folder, n).resolve() not in above)
        inside, absolute = Path(folder).relative_to(root), os.path.abspath(folder)
        for name in sorted(name for name in names if not name.startswith(".")):
            group = inside.parts[0] if inside.parts else "default"
            yield Document((inside / name).as_posix(), path=os.path.join(absolute, name), group=group)


def _json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    line = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line, text in enumerate(file, start=1):
                if text.strip():
                    if not isinstance(row := json.loads(text), dict):
                        raise ValueError("it is not a JSON object")
                    yield line, {name.strip().casefold(): value for name, value in row.items()}
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error}.") from error


def _row(path: Path, line: int, row: dict[str, Any]) -> Document:
    if not isinstance(row.get("text"), str):
        raise InputError(f"{path}, line {line}: there is no 'text'.")
    # Without an id the text names itself, since a line's number changes when a row is added above it.
    id = "" if row.get("id") is None else str(row["id"]).strip()
    return Document(id, row["text"], group=str(row.get("group") or "").strip() or "default")


def _scanned_pages(file: Path) -> list[Block]:
    """A scanner puts every page in one TIFF, and an image block would show only the first."""
    from PIL import Image, ImageSequence

    blocks = []
    try:
        with Image.open(file) as scan:
            for page in ImageSequence.Iterator(scan):
                page.convert("RGB").save(data := io.BytesIO(), "PNG")
                blocks.append(media.image(data.getvalue()))
    except Exception as error:  # decoders raise many unrelated types for a damaged file
        raise InputError(f"The image cannot be read: {error}") from error
    return blocks


def content_of(text: str | None, path: str | None) -> list[Block]:
    """Raises InputError for a document that cannot be sent."""
    if path is not None:
        file = Path(path)
        try:
            if not stat.S_ISREG((status := file.stat()).st_mode):
                raise InputError("It is not a regular file.")
            if (size := status.st_size) > MAX_FILE_BYTES:
                raise InputError(f"The file has {size:,} bytes; the most is {MAX_FILE_BYTES:,}.")
            if file.suffix.lower() == ".pdf":
                return [media.pdf(file)]
            if file.suffix.lower() in (".tif", ".tiff"):
                return _scanned_pages(file)
            if file.suffix.lower() in _IMAGES:
                return [media.image(file)]
            text = file.read_text("utf-8-sig")
        except OSError as error:
            raise InputError(f"The file cannot be read: {error.strerror}.") from error
        except UnicodeDecodeError:
            raise InputError("The file is not UTF-8 text, a PDF or an image.") from None
    if not text or not text.strip():
        raise InputError("The document is empty.")
    return read_input({"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}})
