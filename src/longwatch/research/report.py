"""A research report, built by code from the journals of a session and its subagents."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from longwatch.actions.handle import Handle
from longwatch.errors import InputError, UnknownSession
from longwatch.journal.events import Finding, Received, SourceRecord
from longwatch.research.evidence import merge, read_evidence
from longwatch.research.layout import question_in
from longwatch.research.status import Setback, Status, read_course, status_of
from longwatch.research.values import agree, measure_in, missing_figures, numbers_in, period_key, quantity_key, years_in
from longwatch.tools.sources import file_hash

_RELEVANCE = {"high": 0, "medium": 1, "low": 2}


class Comparison(Struct):
    """Differing values for one quantity. All are shown; none is preferred, and they are never averaged."""

    quantity: str
    period: str | None
    findings: list[Finding]


class Gap(Struct):
    task: str
    subagent: str | None
    failure: Setback | None = None  # None: it was searched for, and nothing was found


class Stale(Struct):
    finding: Finding
    path: str
    change: str


class Report(Struct, kw_only=True):
    format: int = 1
    question: str
    status: Status
    answer: str
    """The agent's own words, which code cannot check but for their figures."""
    unsupported_figures: list[str]
    supported: list[Finding]
    contested: list[Comparison]
    notes: list[Comparison]
    """Values that differ because their periods do."""
    unsupported: list[Finding]
    gaps: list[Gap]
    checked_without_match: list[SourceRecord]

    @classmethod
    def of(cls, session: Handle) -> Self:
        store = session.store
        if not store.head(session.id)[1]:
            raise UnknownSession(f"Session {session.id!r} has done nothing to report on.")
        members = [session.id, *store.owned(session.id)]
        courses = [read_course(store.records(member)) for member in members]
        findings: dict[str, Finding] = {}
        sources: dict[str, SourceRecord] = {}
        gaps = []
        first = next((event for _, _, event in store.records(session.id) if isinstance(event, Received)), None)
        courses[0].task = (first and question_in(first.content)) or courses[0].task
        for member, course in zip(members, courses, strict=True):
            evidence = read_evidence(store.records(member))
            sources |= {stored.record.id: stored.record for stored in evidence.sources}
            task = course.task.partition("\n\n")[0]
            if store.owned(member):  # its subagents speak for themselves
                gaps += [Gap(task, course.subagent, failure) for failure in course.setbacks]
            else:
                status, setbacks = status_of([course], evidence.findings.values())
                gaps += [Gap(task, course.subagent, failure) for failure in setbacks]
                gaps += [Gap(task, course.subagent)] if status == "nothing_found" else []
            merge(findings, evidence.findings.values())

        supported = sorted((f for f in findings.values() if f.support), key=lambda f: _RELEVANCE[f.relevance])
        contested, notes = compare(supported)
        doubted = {finding.id for comparison in contested for finding in comparison.findings}
        while heirs := [(f, c) for c in contested for f in supported if f.id not in doubted and _leans_on(f, c)]:
            for heir, comparison in heirs:
                comparison.findings.append(heir)
                doubted.add(heir.id)
        cited = {item.source.id for finding in supported for item in finding.support}
        quoted = [item for finding in supported for item in finding.support]
        years = years_in(" ".join(f"{f.claim} {f.period} {f.date}" for f in supported))
        known = " \n".join([courses[0].task, *years, *(item.excerpt for item in quoted)])
        said = re.sub(r"(?m)^\s*\d+[.)] ", "", courses[0].answer)  # a list's numbers are no figures
        for published in {item.source.published or "" for item in quoted}:
            said = said.replace(published, "")
        failed = any(gap.failure for gap in gaps)
        return cls(
            question=courses[0].task,
            status=("partial" if supported else "failed") if failed else "found" if supported else "nothing_found",
            answer=courses[0].answer,
            unsupported_figures=missing_figures(said, known),
            supported=[finding for finding in supported if finding.id not in doubted],
            contested=contested,
            notes=notes,
            unsupported=[finding for finding in findings.values() if not finding.support],
            gaps=gaps,
            checked_without_match=[record for id, record in sources.items() if id not in cited],
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return msgspec.convert(json.loads(Path(path).read_bytes()), cls)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{path} is not a report's JSON form, as report.to_json() gives it: {error}.") from error

    @property
    def findings(self) -> list[Finding]:
        """All that have support, contested or not."""
        contested = (finding for comparison in self.contested for finding in comparison.findings)
        return list({finding.id: finding for finding in (*self.supported, *contested)}.values())

    def stale(self) -> list[Stale]:
        """The claims whose source files have changed or gone since they were read."""
        cited = {(f.id, s.source.path, s.source.hash): f for f in self.findings for s in f.support}
        now = {path: _hash_now(path) for path in {path for _, path, _ in cited} if path}
        return [
            Stale(finding, path, "changed" if now[path] else "missing")
            for (_, path, then), finding in cited.items()
            if path and now[path] != then
        ]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()

    def to_markdown(self) -> str:
        from longwatch.research import pages

        return pages.markdown(self)

    def to_html(self) -> str:
        from longwatch.research import pages

        return pages.html(self)


def _hash_now(path: str) -> str | None:
    try:
        return file_hash(Path(path).read_bytes()) if Path(path).is_file() else None
    except OSError:
        return None


def _leans_on(finding: Finding, conflict: Comparison) -> bool:
    """A claim that builds on one side of a conflict, or says it again, is no better supported than that side."""
    figures, sources = numbers_in(finding.claim).keys(), {item.source.id for item in finding.support}
    return any(
        side.id in finding.based_on
        or (figures & numbers_in(_value(side)).keys() and any(item.source.id in sources for item in side.support))
        for side in conflict.findings
    )


def _measure(finding: Finding) -> tuple[str, str]:
    """A quantity and its value. A citation names neither, so its wording stands for the quantity."""
    wording, figure = measure_in(finding.claim) or ("", "")
    if finding.quantity and not figure and numbers_in(finding.claim):  # several figures: compare them all
        figure = ", ".join(text for text in numbers_in(finding.claim).values() if not years_in(text))
    return finding.quantity or wording, finding.value or figure


def _value(finding: Finding) -> str:
    return _measure(finding)[1]


def _period(finding: Finding) -> str | None:
    return finding.period or " ".join(years_in(_measure(finding)[0])) or None


def compare(findings: Iterable[Finding]) -> tuple[list[Comparison], list[Comparison]]:
    """Conflicts, and notes. A value with no period could be for any, so it is compared with all."""
    quantities: dict[frozenset[str], list[Finding]] = {}
    for finding in findings:
        if all(measure := _measure(finding)):
            quantities.setdefault(quantity_key(measure[0]), []).append(finding)
    contested, notes = [], []
    for group in quantities.values():
        if not any(f.quantity for f in group) and len({s.source.id for f in group for s in f.support}) < 2:
            continue  # one source's like-worded claims are a list, such as "Gate 4 is open" and "Gate 5 is open"
        name, keys = _measure(group[0])[0], {f.id: period_key(_period(f)) for f in group}
        periods = {keys[f.id]: _period(f) for f in group if keys[f.id]}
        for key, period in (periods or {frozenset(): None}).items():
            if _differ(same := [finding for finding in group if keys[finding.id] in (key, frozenset())]):
                contested.append(Comparison(name, period, same))
        if len(periods) > 1 and _differ(dated := [finding for finding in group if keys[finding.id]]):
            notes.append(Comparison(name, None, dated))
    return contested, notes


def _differ(findings: list[Finding]) -> bool:
    values = list(dict.fromkeys(map(_value, findings)))
    return not all(agree(one, other) for n, one in enumerate(values) for other in values[:n])
