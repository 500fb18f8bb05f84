"""Adds up the findings on many conversations, holding only totals and the few that are shown."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any

from longwatch.audit.bill import Tariff
from longwatch.audit.conversation import Conversation
from longwatch.audit.fields import Fields, Suggestion
from longwatch.audit.files import Problem
from longwatch.audit.pairs import mend
from longwatch.audit.reader import read_conversations
from longwatch.audit.report import SessionReport
from longwatch.audit.sample import DEFAULT_STEPS, Estimate, Sample
from longwatch.audit.spending import Charge, charges
from longwatch.errors import ConfigError

_MOST_LISTED = 1_000
_MOST_CHARTED = 10


@dataclass
class Usage:
    requests: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    output_tokens: int = 0
    input_usd: float = 0.0
    output_usd: float = 0.0


@dataclass
class Cause:
    breaks: int = 0
    recorded: int = 0  # how many of them the usage shows
    tokens: int = 0
    usd: float = 0.0
    example: str = ""


@dataclass
class Timeline:
    id: str
    file: str
    input_usd: float
    recorded: bool
    windows: list[int]
    breaks: list[int]  # places in `windows`
    unlogged_tokens: int = 0  # in the first request, and not in the file
    longwatch_windows: list[int] = field(default_factory=list)


@dataclass
class Audit:
    """See docs/audit.md. The lists of breaks, pairs and problems hold the first thousand; the counts are whole."""

    files: list[str]
    conversations: Counter[str] = field(default_factory=Counter)  # by format
    recorded: Usage = field(default_factory=Usage)
    estimated: Usage = field(default_factory=Usage)
    default_priced_requests: int = 0
    layers: dict[str, int] = field(default_factory=dict)
    tools: dict[str, dict[str, int]] = field(default_factory=dict)
    keep: list[Suggestion] = field(default_factory=list)
    cache_causes: dict[str, Cause] = field(default_factory=dict)
    cache_breaks: list[dict[str, Any]] = field(default_factory=list)
    broken_pair_count: int = 0
    broken_pairs: list[dict[str, Any]] = field(default_factory=list)
    longwatch: Estimate | None = None
    costliest: list[Timeline] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    problem_count: int = 0
    problems: list[Problem] = field(default_factory=list)

    @property
    def requests(self) -> int:
        return self.recorded.requests + self.estimated.requests

    def to_dict(self) -> dict[str, Any]:
        # `asdict` rebuilds a Counter from its items, and so would count those.
        counters = {"conversations": dict(self.conversations), "passed_over": dict(self.passed_over)}
        basis = dict.fromkeys(("estimated", "layers", "tools", "keep"), "estimated")
        return {"basis": {"recorded": "recorded", **basis, "longwatch": "simulated"}, **asdict(self), **counters}


def audit(
    *paths: str | PathLike[str],
    model: str = "claude-sonnet-4-6",
    replay_steps: int | None = DEFAULT_STEPS,
    jobs: int | None = None,
    on_problem: Callable[[Problem], object] | None = None,
) -> Audit:
    """Audit the files. `replay_steps=None` replays everything. `on_problem` hears of every bad line."""
    if replay_steps is not None and replay_steps < 1:
        raise ConfigError(f"replay_steps must be 1 or more, or None for all, not {replay_steps}.")
    result = Audit([str(path) for path in paths])
    tally, sample = _Tally(result, Tariff(model)), Sample(model, replay_steps)
    for path in paths:
        for found in read_conversations(path, result.passed_over):
            if isinstance(found, Problem):
                result.problem_count += 1
                _list(result.problems, [found])
                if on_problem:
                    on_problem(found)
            elif found.requests:
                tally.add(found, sample)
            else:
                result.passed_over["conversations without a reply"] += 1
    result.longwatch = sample.estimate(jobs, tally.replayed)
    tally.finish()
    return result


def _list(listed: list[Any], more: Iterable[Any]) -> None:
    listed += list(more)[: _MOST_LISTED - len(listed)]


class _Tally:
    def __init__(self, result: Audit, tariff: Tariff) -> None:
        self._result, self._tariff = result, tariff
        self._fields = Fields()
        self._parts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._timelines: dict[int, Timeline] = {}

    def add(self, conversation: Conversation, sample: Sample) -> None:
        result = self._result
        result.conversations[conversation.format] += 1
        number = result.conversations.total()
        place = {"file": conversation.file, "conversation": conversation.id}
        mended, broken = mend(conversation.messages)
        result.broken_pair_count += len(broken)
        _list(result.broken_pairs, (place | asdict(pair) for pair in broken))
        self._fields.add(mended)
        sample.offer(number, conversation, mended)

        recorded = all(sent.usage for sent in conversation.requests)
        timeline = self._timelines[number] = Timeline(conversation.id, conversation.file, 0.0, recorded, [], [])
        for index, charge in enumerate(charges(conversation, self._tariff)):
            self._charge(charge)
            timeline.input_usd += charge.input_usd
            timeline.windows.append(charge.spend.prompt_tokens)
            if broke := charge.broke:
                timeline.breaks.append(index)
                _list(result.cache_breaks, [place | asdict(broke)])
                example = f"{conversation.file}, line {broke.line}: {broke.detail}"
                cause = result.cache_causes.setdefault(broke.cause, Cause(example=example))
                cause.breaks += 1
                cause.recorded += broke.recorded
                cause.tokens += broke.tokens
                cause.usd += broke.usd
        timeline.unlogged_tokens = max(0, timeline.windows[0] - conversation.requests[0].tokens.total())
        if len(self._timelines) > _MOST_CHARTED:
            del self._timelines[min(self._timelines, key=lambda key: self._timelines[key].input_usd)]

    def _charge(self, charge: Charge) -> None:
        usage = self._result.recorded if charge.sent.usage else self._result.estimated
        tokens, seen = charge.spend.prompt_tokens, charge.sent.tokens.total()
        usage.requests += 1
        usage.input_tokens += tokens
        usage.cache_read_tokens += charge.spend.cache_read
        usage.output_tokens += charge.spend.output
        usage.input_usd += charge.input_usd
        usage.output_usd += charge.output_usd
        self._result.default_priced_requests += not charge.priced
        # The layers are made to add up to the recorded size.
        scale = tokens / seen if seen > tokens else 1
        for part, count in charge.sent.tokens.items():
            self._parts[part] += count * scale
        if tokens > seen:
            self._parts["not_in_the_file", ""] += tokens - seen

    def replayed(self, number: int, session: SessionReport) -> None:
        if timeline := self._timelines.get(number):
            # Longwatch would send the unlogged part too, and without it the chart would show a saving that is none.
            timeline.longwatch_windows = [tokens + timeline.unlogged_tokens for tokens in session.windows]

    def finish(self) -> None:
        result = self._result
        layers: Counter[str] = Counter()
        tools: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (layer, tool), tokens in self._parts.items():
            layers[layer] += round(tokens)
            if tool:
                tools[tool][layer] = round(tokens)
        result.layers = dict(layers.most_common())
        result.tools = dict(sorted(tools.items(), key=lambda item: -sum(item[1].values())))
        result.keep = self._fields.suggestions()
        result.costliest = sorted(self._timelines.values(), key=lambda timeline: -timeline.input_usd)
