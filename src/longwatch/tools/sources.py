"""What a tool returns so that claims can be traced to it."""

import datetime
import hashlib
import os
import re
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Self

from longwatch.errors import InputError
from longwatch.journal.events import Block, SourceRecord
from longwatch.journal.ledger import digest

_PARAGRAPH = re.compile(r"\s*\S.*?(?:\n\s*\n\s*|\Z)", re.DOTALL)
_HEADING = re.compile(r"#{1,6}\s+(.*)")


@dataclass(frozen=True)
class Source:
    """Return one, or a list. The model can cite it, and code checks each excerpt against the stored text."""

    address: str
    text: str
    _: KW_ONLY
    title: str = ""
    published: str | datetime.date | None = None
    method: str | None = None
    """How the source got its figures, or how it was fetched. Defaults to the tool's name."""
    page: int | None = None
    first_line: int | None = None
    path: str | None = None
    file_hash: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.address, str) and self.address.strip() and isinstance(self.text, str)):
            raise InputError("A Source takes an address and its text, both strings.")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **details: str | datetime.date | None) -> Self:
        """A UTF-8 text file. `longwatch stale` can later tell whether it has changed."""
        file = Path(path)
        data = file.read_bytes()
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
        found = cls(os.fspath(path), text, first_line=1, path=str(file.resolve()), file_hash=file_hash(data))
        return replace(found, **details)  # type: ignore[arg-type]

    def sections(self, limit_chars: int = 6_000) -> list[Self]:
        """Split at Markdown headings, and a longer section between lines. Each part keeps its place in the whole."""
        parts: list[tuple[int, str, list[str]]] = []
        title, size, fenced = self.title, 0, False
        for number, line in enumerate(re.findall(r"[^\n]*\n|[^\n]+", self.text), start=self.first_line or 1):
            fenced ^= line.startswith("```")
            heading = None if fenced else _HEADING.match(line)
            title = heading[1].strip() if heading else title
            if heading or not parts or size + len(line) > limit_chars:
                parts.append((number, title, []))
                size = 0
            parts[-1][2].append(line)
            size += len(line)
        found = (replace(self, text="".join(lines), title=name, first_line=number) for number, name, lines in parts)
        return [part for part in found if part.text.strip()]

    @property
    def id(self) -> str:
        return "S" + digest(self.address.encode(errors="replace"), self.page, self.first_line, self._text_hash)[:8]

    @property
    def _text_hash(self) -> str:
        return file_hash(self.text.encode(errors="replace"))

    def to_block(self, citations: bool) -> Block:
        about = [self.title, self.address, self.published and f"published {self.published}", self.method]
        paragraphs = _PARAGRAPH.findall(self.text.rstrip()) or ["(The source is empty.)"]
        return {
            "type": "search_result",
            "source": self.id,
            "title": " | ".join(str(part) for part in about if part),
            "content": [{"type": "text", "text": text} for text in paragraphs],
            "citations": {"enabled": citations},
        }

    def record(self, tool: str, now: float) -> SourceRecord:
        first = self.first_line
        return SourceRecord(
            id=self.id,
            address=self.address,
            method=self.method or tool,
            hash=self.file_hash or self._text_hash,
            retrieved_at=now,
            title=self.title,
            published=str(self.published) if self.published else None,
            page=self.page,
            lines=(first, first + self.text.rstrip().count("\n")) if first else None,
            path=self.path,
        )


def file_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def sources_in(returned: object) -> list[Source]:
    items = list(returned) if isinstance(returned, list | tuple) else [returned]
    found = [item for item in items if isinstance(item, Source)]
    if found and len(found) < len(items):
        raise InputError("A result that holds an lw.Source may hold nothing else.")
    return found
