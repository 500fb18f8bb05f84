"""The sources that a session has stored, read back from its journal, and the check of claims against them."""

import base64
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from longwatch.context.citations import documents_in
from longwatch.context.content import readable
from longwatch.journal import events as ev
from longwatch.journal.events import Block, Citation, Finding, Record, SourceRecord, Support
from longwatch.journal.ledger import digest
from longwatch.research.layout import record_in
from longwatch.research.values import missing_figures, negated, period_key, related, same_value_in, uncut, years_in
from longwatch.text import clean, leaves, shorten, to_json
from longwatch.tools.results import as_data
from longwatch.tools.sources import file_hash

NOT_SOURCES = {"recall", "note", "memory", "record_findings", "escalate_to_human"}
_LEAST_EXCERPT_CHARS = 8
_STATUSES = ("found", "nothing_found", "partial", "failed")
_GATED = object()
# The API cites several blocks as one text, and we store a line break between them.
_ENDS = {char: re.escape(char) + r"\n??" for char in ".!?"}
_ALIKE = {**dict.fromkeys("'‘’", "['‘’]"), **dict.fromkeys('"“”', '["“”]'), **dict.fromkeys("-–—", "[-–—]")}  # noqa: RUF001


@dataclass(frozen=True)
class Stored:
    record: SourceRecord
    text: str
    call_id: str = ""
    pages: tuple[int, ...] = ()  # where each page of a PDF starts in the text
    asked: str = ""  # the arguments of the call, which a result may only be repeating

    def find(self, excerpt: str, page: int | None = None) -> Support | None:
        """The excerpt as the source has it. Only spacing and the shape of quotes and dashes may differ."""
        words = (
            "".join(_ALIKE.get(char) or _ENDS.get(char) or re.escape(char) for char in word) for word in excerpt.split()
        )
        # An excerpt may not begin or end inside a number: "12 million" is not in "412 million".
        pattern = r"(?<!\d)(?<!\d[.,])" * excerpt.strip()[0].isdigit() + r"\s+".join(words)
        search = re.compile(pattern + r"(?![.,]?\d)" * excerpt.strip()[-1].isdigit()).search
        on_page = self.pages[page - 1] if page and 0 < page <= len(self.pages) else 0
        match = search(self.text, on_page) or search(self.text)
        if not match:
            return None
        start, end = uncut(self.text, *match.span())
        page = sum(opening <= start for opening in self.pages) or self.record.page
        places = [f"page {page}"] if page else []
        if self.record.lines:
            first, last = (self.record.lines[0] + self.text.count("\n", 0, at) for at in (start, end))
            places.append(f"line {first}" if first == last else f"lines {first}-{last}")
        return Support(self.record, self.text[start:end], ", ".join(places) or None)


class Quote(NamedTuple):
    sources: list[Stored]
    excerpt: str
    page: int | None = None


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
                texts = (_text_of(b) for b in blocks if isinstance(b, dict) and b["type"] == "search_result")
                found.sources += [Stored(r, text, event.call_id) for r, text in zip(event.sources, texts, strict=False)]
            case ev.Cited():
                merge(found.findings, _cited(found, event.citations))
            case ev.Found():
                merge(found.findings, event.findings)
    flush()
    return found


def call_text(name: str, arguments: Any) -> str:
    return f"{name}({shorten(to_json(arguments), 200)})"


def _record(address: str, text: str, at: float, method: str, title: str = "") -> SourceRecord:
    content_hash = file_hash(text.encode())
    return SourceRecord("S" + digest(address, content_hash)[:8], address, method, content_hash, at, title)


def _add_result(found: Evidence, seq: int, at: float, result: ev.ToolFinished, arguments: Any) -> None:
    """Any tool's result is a source, addressed by the call that fetched it."""
    whole = result.original or result.content
    data = as_data(whole)
    if arguments is _GATED or (isinstance(data, dict) and "handle" in data and data.get("status") in _STATUSES):
        return  # a gate's or a subagent's words
    text = readable(whole, seq)
    address = call_text(result.name, arguments)
    # The model quotes a JSON string as it reads it, without the escapes.
    unescaped = text if data is None else "\n".join([text, *leaves(data)])
    blocks = whole if isinstance(whole, list) else []
    if not blocks or any(block["type"] not in ("document", "search_result") for block in blocks):
        record = _record(address, text, at, result.name)
        found.sources.append(Stored(record, unescaped, result.call_id, asked="\n".join(leaves(arguments))))
    _add_documents(found, seq, at, blocks, result.name, result.call_id)
    found.sources += _search_results(blocks, at, result.name, result.call_id)


def _text_of(search_result: Block) -> str:
    return "".join(part["text"] for part in search_result["content"])


def _search_results(blocks: list[Block], at: float, method: str, call_id: str = "") -> Iterator[Stored]:
    for n, block in enumerate(blocks):
        if block["type"] != "search_result":
            continue
        if n and not call_id and (record := record_in(blocks[n - 1], at)) and record.id == block.get("source"):
            yield Stored(record, _text_of(block))
        else:
            text = readable(block.get("content") or [], 0)
            record = _record(str(block.get("source")), text, at, method, str(block.get("title") or ""))
            yield Stored(record, text, call_id)


def _add_documents(found: Evidence, seq: int, at: float, blocks: list[Block], method: str, call_id: str = "") -> None:
    for nth, block in enumerate(documents_in(blocks)):
        source, title = block.get("source") or {}, str(block.get("title") or "")
        pages = _pdf_pages(source["data"]) if source.get("type") == "base64" else []
        text = "\n".join(pages) if pages else readable([{"type": "document", "source": source}], seq)
        starts = tuple(sum(len(page) + 1 for page in pages[:n]) for n in range(len(pages)))
        address = source.get("url") or title or f"document {seq}.{nth + 1}"
        found.documents[seq, nth] = stored = Stored(_record(address, text, at, method, title), text, call_id, starts)
        found.sources.append(stored)


def _pdf_pages(data: str) -> list[str]:
    from pypdf import PdfReader

    try:
        return [clean(page.extract_text()) for page in PdfReader(io.BytesIO(base64.b64decode(data))).pages]
    except Exception:  # then no excerpt of it can be checked, and claims that cite it are flagged
        return []


def _cited(found: Evidence, citations: list[Citation]) -> Iterator[Finding]:
    claims: dict[str, list[Quote]] = {}
    for citation in citations:
        document = found.documents.get((citation.seq, citation.nth))
        sources = [document] if document else found.named(citation.source_id or "")
        claims.setdefault(citation.claim, []).append(Quote(sources, citation.excerpt, citation.page))
    for claim, quotes in claims.items():
        yield checked(Finding("", claim), quotes, [])


def checked(finding: Finding, quotes: list[Quote], bases: list[Finding]) -> Finding:
    """Give a finding its id, and either its support or the reason that it has none."""
    finding.id = "F" + digest(finding.claim, finding.quantity, finding.value, finding.period)[:8]
    problems = [f"It builds on {base.id}, which is unsupported." for base in bases if base.problem]
    support = [item for base in bases for item in base.support]
    for sources, excerpt, page in quotes:
        if not sources:
            problems.append("It names a source that was not retrieved in this session.")
        elif len(excerpt.strip()) < _LEAST_EXCERPT_CHARS:
            problems.append(f"Its excerpt has fewer than {_LEAST_EXCERPT_CHARS} characters.")
        elif all(excerpt.strip() in source.asked for source in sources):
            problems.append("Its excerpt only repeats the request.")
        elif item := next(filter(None, (source.find(excerpt, page) for source in sources)), None):
            support.append(item)
            if negated(item.excerpt) and not (negated(excerpt) or negated(finding.claim)):
                problems.append(f'Its excerpt leaves out a negation: "{item.excerpt}".')
        else:
            problems.append(f"Its excerpt is not in {sources[0].record.address}.")
    if not (support or problems):
        problems.append("It cites no source.")
    elif not problems:
        around = [source.text for quote in quotes for source in quote.sources]
        problems += _beyond(finding, support, [*around, *(f"{base.claim} {base.period}" for base in bases)])
    finding.problem = " ".join(dict.fromkeys(problems)) or None
    finding.support = [] if problems else list({(s.source.id, s.excerpt): s for s in support}.values())
    finding.date = next((s.source.published for s in finding.support if s.source.published), None)
    return finding


def _beyond(finding: Finding, support: list[Support], around: list[str]) -> Iterator[str]:
    """What a finding says that its excerpts do not."""
    quoted = " \n".join(item.excerpt for item in support)
    names = [name for s in support for name in (s.source.address, s.source.title, s.source.published) if name]
    # A heading or a title can date an excerpt, unless the excerpt dates itself.
    years = years_in(quoted) or years_in(" \n".join([*names, *around]))
    claim = finding.claim
    for name in names:  # naming the source is no figure
        claim = claim if name.isdigit() else re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", " ", claim)
    if missing := missing_figures(claim, " \n".join([quoted, *set(years)])):
        yield f"The excerpt does not hold its figure {missing[0]}."
    elif finding.value and not same_value_in(finding.value, quoted):
        yield f"The excerpt does not hold its value {finding.value}."
    elif _other_period(finding.period or "", years, [quoted, *names, *around]):
        yield f"The excerpt is not about its period {finding.period}."
    elif not related(finding.claim, " \n".join([quoted, *around[len(around) - len(finding.based_on) :]])):
        yield "The excerpt shares no word or figure with it."


def _other_period(period: str, years: list[str], texts: list[str]) -> bool:
    """A wrong year, quarter or half would pass a conflict off as a note."""
    parts = {part for part in period_key(period) if part.startswith(("q", "h"))}
    return bool(set(years_in(period)) - set(years) or (parts and parts - period_key(" ".join(texts))))
