"""The sources that a session has stored, read back from its journal, and the check of claims against them."""

import base64
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from longwatch.context.citations import documents_in
from longwatch.context.content import readable
from longwatch.journal import events as ev
from longwatch.journal.events import Block, Citation, Finding, Record, SourceRecord, Support
from longwatch.journal.ledger import digest
from longwatch.research.values import numbers_in, same_value_in
from longwatch.text import clean, leaves, shorten, to_json
from longwatch.tools.results import as_data
from longwatch.tools.sources import file_hash

NOT_SOURCES = {"recall", "note", "memory", "record_findings", "escalate_to_human"}
_LEAST_EXCERPT_CHARS = 8
_GATED = object()
_ALIKE = {**dict.fromkeys("'‘’", "['‘’]"), **dict.fromkeys('"“”', '["“”]'), **dict.fromkeys("-–—", "[-–—]")}  # noqa: RUF001


@dataclass(frozen=True)
class Stored:
    record: SourceRecord
    text: str
    call_id: str = ""
    pages: tuple[int, ...] = ()  # where each page of a PDF starts in the text

    def find(self, excerpt: str) -> Support | None:
        """The excerpt as the source has it. Only spacing and the shape of quotes and dashes may differ."""
        words = ("".join(_ALIKE.get(char) or re.escape(char) for char in word) for word in excerpt.split())
        # An excerpt may not begin or end inside a number: "12 million" is not in "412 million".
        pattern = r"(?<!\d)(?<!\d[.,])" * excerpt.strip()[0].isdigit() + r"\s+".join(words)
        match = re.search(pattern + r"(?![.,]?\d)" * excerpt.strip()[-1].isdigit(), self.text)
        if not match:
            return None
        location = (
            f"page {page}"
            if (page := sum(start <= match.start() for start in self.pages) or self.record.page)
            else None
        )
        if self.record.lines:
            first, last = (self.record.lines[0] + self.text.count("\n", 0, at) for at in match.span())
            location = f"line {first}" if first == last else f"lines {first}-{last}"
        return Support(self.record, match[0], location)


@dataclass
class Evidence:
    sources: list[Stored] = field(default_factory=list)
    documents: dict[tuple[int, int], Stored] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)

    def named(self, name: str) -> list[Stored]:
        """By id, call id or address, newest first."""
        return [s for s in reversed(self.sources) if name and name in (s.record.id, s.call_id, s.record.address)]


def merge(known: dict[str, Finding], more: Iterable[Finding]) -> None:
    """The same claim again adds its sources. A supported one replaces a flagged one."""
    for finding in more:
        old = known.get(finding.id)
        if old and old.support:
            old.support += [item for item in finding.support if item not in old.support]
        else:
            known[finding.id] = finding


def read_evidence(records: Iterable[Record]) -> Evidence:
    found = Evidence()
    calls: dict[str, Any] = {}
    results: dict[str, tuple[int, float, ev.ToolFinished]] = {}  # not yet known to have records of their own

    def flush() -> None:
        for seq, at, result in results.values():
            _add_result(found, seq, at, result, calls.get(result.call_id))
        results.clear()

    for seq, at, event in records:
        match event:
            case ev.Received():
                _add_documents(found, seq, at, event.content, "given by the user")
                found.sources += _search_results(event.content, at, "given by the user")
            case ev.Replied() if event.fate != "discarded":
                flush()
                calls |= {block["id"]: block["input"] for block in event.content if block["type"] == "tool_use"}
                _add_documents(found, seq, at, event.content, "web_fetch")
            case ev.ToolFinished() if not event.error and event.name not in NOT_SOURCES:
                results[event.call_id] = (seq, at, event)
            case ev.Gated():  # what follows is the gate's answer, not the tool's
                calls[event.call_id] = _GATED
            case ev.Sourced() if event.call_id in results:
                result = results.pop(event.call_id)[2]
                blocks = result.original or result.content
                texts = (
                    "".join(part["text"] for part in b["content"])
                    for b in blocks
                    if isinstance(b, dict) and b["type"] == "search_result"
                )
                found.sources += [Stored(r, text, event.call_id) for r, text in zip(event.sources, texts, strict=False)]
            case ev.Cited():
                merge(found.findings, _cited(found, event.citations))
            case ev.Found():
                merge(found.findings, event.findings)
    flush()
    return found


def _record(address: str, text: str, at: float, method: str, title: str = "") -> SourceRecord:
    content_hash = file_hash(text.encode())
    return SourceRecord("S" + digest(address, content_hash)[:8], address, method, content_hash, at, title)


def _add_result(found: Evidence, seq: int, at: float, result: ev.ToolFinished, arguments: Any) -> None:
    """Any tool's result is a source, addressed by the call that fetched it."""
    whole = result.original or result.content
    data = as_data(whole)
    if arguments is _GATED or (isinstance(data, dict) and {"handle", "status"} <= data.keys()):  # a subagent's words
        return
    text = readable(whole, seq)
    address = f"{result.name}({shorten(to_json(arguments), 200)})"
    # The model quotes a JSON string as it reads it, without the escapes.
    unescaped = text if data is None else "\n".join([text, *leaves(data)])
    found.sources.append(Stored(_record(address, text, at, result.name), unescaped, result.call_id))
    if isinstance(whole, list):
        _add_documents(found, seq, at, whole, result.name)
        found.sources += _search_results(whole, at, result.name)


def _search_results(blocks: list[Block], at: float, method: str) -> Iterator[Stored]:
    for block in blocks:
        if block["type"] == "search_result":
            text = readable(block.get("content") or [], 0)
            yield Stored(_record(str(block.get("source")), text, at, method, str(block.get("title") or "")), text)


def _add_documents(found: Evidence, seq: int, at: float, blocks: list[Block], method: str) -> None:
    for nth, block in enumerate(documents_in(blocks)):
        source, title = block.get("source") or {}, str(block.get("title") or "")
        pages = _pdf_pages(source["data"]) if source.get("type") == "base64" else []
        text = "\n".join(pages) if pages else readable([{"type": "document", "source": source}], seq)
        starts = tuple(sum(len(page) + 1 for page in pages[:n]) for n in range(len(pages)))
        address = source.get("url") or title or f"document {seq}.{nth + 1}"
        found.documents[seq, nth] = stored = Stored(_record(address, text, at, method, title), text, pages=starts)
        found.sources.append(stored)


def _pdf_pages(data: str) -> list[str]:
    from pypdf import PdfReader

    try:
        return [clean(page.extract_text()) for page in PdfReader(io.BytesIO(base64.b64decode(data))).pages]
    except Exception:  # then no excerpt of it can be checked, and claims that cite it are flagged
        return []


def _cited(found: Evidence, citations: list[Citation]) -> Iterator[Finding]:
    claims: dict[str, list[tuple[list[Stored], str]]] = {}
    for citation in citations:
        document = found.documents.get((citation.seq, citation.nth))
        sources = [document] if document else found.named(citation.source_id or "")
        claims.setdefault(citation.claim, []).append((sources, citation.excerpt))
    for claim, quotes in claims.items():
        yield checked(Finding("", claim), quotes, [])


def checked(finding: Finding, quotes: list[tuple[list[Stored], str]], bases: list[Finding]) -> Finding:
    """Give a finding its id, and either its support or the reason that it has none."""
    finding.id = "F" + digest(finding.claim, finding.quantity, finding.value, finding.period)[:8]
    problems = [f"It builds on {base.id}, which is unsupported." for base in bases if base.problem]
    support = [item for base in bases for item in base.support]
    for sources, excerpt in quotes:
        if not sources:
            problems.append("It names a source that was not retrieved in this session.")
        elif len(excerpt.strip()) < _LEAST_EXCERPT_CHARS:
            problems.append(f"Its excerpt has fewer than {_LEAST_EXCERPT_CHARS} characters.")
        elif item := next(filter(None, (source.find(excerpt) for source in sources)), None):
            support.append(item)
        else:
            problems.append(f"Its excerpt is not in {sources[0].record.address}.")
    quoted = " \n".join(item.excerpt for item in support)
    if not (support or problems):
        problems.append("It cites no source.")
    elif not problems:
        about = " \n".join(
            f"{s.source.title} {s.source.published} {s.source.address} {s.source.method}" for s in support
        )
        if missing := numbers_in(finding.claim).keys() - numbers_in(f"{quoted} \n{about}").keys():
            problems.append(f"The excerpt does not hold its figure {numbers_in(finding.claim)[min(missing)]}.")
        elif finding.value and not same_value_in(finding.value, quoted):
            problems.append(f"The excerpt does not hold its value {finding.value}.")
    finding.problem = " ".join(dict.fromkeys(problems)) or None
    finding.support = [] if problems else list({(s.source.id, s.excerpt): s for s in support}.values())
    finding.date = next((s.source.published for s in finding.support if s.source.published), None)
    return finding
