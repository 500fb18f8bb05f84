"""A report as Markdown and as HTML. Both come from one outline, and every word in it is escaped as text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from longwatch.journal.events import Finding, SourceRecord, Support
from longwatch.research.report import Comparison, Gap, Report
from longwatch.text import timestamp

_STATUS = {
    "found": "Every source answered.",
    "nothing_found": "The sources answered, and held nothing on this.",
    "partial": "Partial: some of the work failed. See Gaps.",
    "failed": "Failed: nothing is supported, and some of the work failed. See Gaps.",
}
_STYLE = (
    "body{font:16px/1.55 system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}"
    ":root{color-scheme:light dark}h2{border-bottom:1px solid #8885;margin-top:2rem}li{margin:.4rem 0}"
    "li li{font-size:.9em;opacity:.8}table{border-collapse:collapse;width:100%}"
    "th,td{text-align:left;vertical-align:top;padding:.4rem .6rem;border-bottom:1px solid #8885}"
)


@dataclass
class _Section:
    level: int
    title: str
    paragraphs: list[str] = field(default_factory=list)
    items: list[tuple[str, list[str]]] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)


def _outline(report: Report) -> Iterator[_Section]:
    yield _Section(1, report.question, [_STATUS[report.status]])
    if report.answer:
        figures = ", ".join(report.unsupported_figures)
        warning = [f"No source supports these figures in it: {figures}."] if figures else []
        yield _Section(2, "Summary, in the agent's words", [*filter(str.strip, report.answer.split("\n")), *warning])
    items = [(finding.claim, list(map(_quoted, finding.support))) for finding in report.supported]
    yield _Section(2, "Well supported", [] if items else ["None."], items)
    yield _Section(2, "Contested", [] if report.contested else ["None."])
    yield from (_compared(comparison, "The sources disagree.") for comparison in report.contested)
    if report.notes:
        yield _Section(2, "Notes")
        yield from (_compared(note, "A difference between periods is no conflict.") for note in report.notes)
    items = [
        *map(_gap, report.gaps),
        *((f"Unsupported claim: {f.claim}", [str(f.problem)]) for f in report.unsupported),
    ]
    yield _Section(2, "Gaps", [] if items else ["None."], items)
    items = [(_described(source), []) for source in report.checked_without_match]
    yield _Section(2, "Checked without a match", [] if items else ["None."], items)


def _described(source: SourceRecord, location: str | None = None) -> str:
    location = location or (source.lines and f"lines {source.lines[0]}-{source.lines[1]}") or None
    published = source.published and f"published {source.published}"
    parts = (source.address, location, published, source.method, f"retrieved {timestamp(source.retrieved_at)[:10]}")
    return ", ".join(filter(None, parts))


def _quoted(support: Support) -> str:
    return f'"{support.excerpt}" ({_described(support.source, support.location)})'


def _compared(comparison: Comparison, verdict: str) -> _Section:
    rows = [row for finding in comparison.findings for row in _rows(finding)]
    title = ", ".join(filter(None, (comparison.quantity, comparison.period)))
    return _Section(3, title, [verdict], table=[["Value", "Period", "Source", "Published", "Method", "Excerpt"], *rows])


def _rows(finding: Finding) -> Iterator[list[str]]:
    for item in finding.support:
        source, where = item.source, ", ".join(filter(None, (item.source.address, item.location)))
        value, period = finding.value or finding.claim, finding.period or "not stated"
        yield [value, period, where, source.published or "not stated", source.method, item.excerpt]


def _gap(gap: Gap) -> tuple[str, list[str]]:
    if not (failure := gap.failure):
        return f"Searched for and not found: {gap.task}", []
    tries = f" after {failure.attempts} attempts" if failure.attempts > 1 else ""
    details = [f"Tried {failure.tried}{tries}: {failure.message}", f"Options: {' '.join(failure.options)}"]
    return f"Not established ({failure.type.replace('_', ' ')}): {gap.task}", details


def _plain(text: str) -> str:
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text)  # a terminal would obey these
    text = re.sub(r"[\\`*\[\]<>|&~!]|(?<!\w)_|_(?!\w)|^[#+=-]|#$", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)


def markdown(report: Report) -> str:
    blocks = []
    for section in _outline(report):
        blocks += [f"{'#' * section.level} {_plain(section.title)}", *map(_plain, section.paragraphs)]
        lines = [
            line for head, more in section.items for line in (f"- {_plain(head)}", *(f"  - {_plain(m)}" for m in more))
        ]
        lines += ["| " + " | ".join(map(_plain, row)) + " |" for row in section.table]
        if section.table:
            lines.insert(1, "|" + "---|" * len(section.table[0]))
        blocks += ["\n".join(lines)] if lines else []
    return "\n\n".join(blocks) + "\n"


def _tags(name: str, texts: list[str]) -> str:
    return "".join(f"<{name}>{escape(text)}</{name}>" for text in texts)


def html(report: Report) -> str:
    parts = [f'<!doctype html><html><meta charset="utf-8">{_tags("title", [report.question[:120]])}']
    parts += [f'<meta name="viewport" content="width=device-width,initial-scale=1"><style>{_STYLE}</style><body>']
    for section in _outline(report):
        parts += [_tags(f"h{section.level}", [section.title]), _tags("p", section.paragraphs)]
        if items := "".join(f"<li>{escape(head)}<ul>{_tags('li', more)}</ul></li>" for head, more in section.items):
            parts.append(f"<ul>{items}</ul>")
        if rows := "".join(f"<tr>{_tags('td' if n else 'th', row)}</tr>" for n, row in enumerate(section.table)):
            parts.append(f"<table>{rows}</table>")
    return "\n".join(filter(None, parts)) + "\n</body></html>\n"
