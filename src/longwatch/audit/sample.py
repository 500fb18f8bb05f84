"""The bill under Longwatch: a replay of every conversation, or of a sample when that would take too long.

The sample is a priority sample, weighted by the plain loop's cost, so that the
conversations that make up the bill are the likeliest to be in it. Its seed is fixed.
"""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from longwatch.audit.bill import PlainLoop, Tariff
from longwatch.audit.conversation import Conversation
from longwatch.audit.messages import Message
from longwatch.audit.recordings import Recording
from longwatch.audit.report import SessionReport
from longwatch.audit.runner import replay

DEFAULT_STEPS = 3_000
# Opening a session, and taking in this many tokens, each take about as long as the steps given here.
_STEPS_TO_OPEN, _TOKENS_A_STEP = 10, 2_000


@dataclass(frozen=True)
class Estimate:
    """Simulated. `bill` is Longwatch's input cost over the plain loop's."""

    model: str
    bill: float | None
    in_view: float | None
    plain_usd: float
    cost_usd: float | None
    sampled: bool
    conversations: int
    steps: int
    failures: list[str]


@dataclass(order=True)
class _Chosen:
    priority: float
    number: int
    plain_usd: float = field(compare=False)
    work: int = field(compare=False)
    recording: Recording = field(compare=False)


class Sample:
    def __init__(self, model: str, most_steps: int | None) -> None:
        self._model, self._tariff = model, Tariff(model)
        self._most = most_steps or float("inf")
        self._random = random.Random(0)
        self._chosen: list[_Chosen] = []
        self._work = 0
        self._threshold = 0.0  # the highest priority that was left out
        self._cut = False
        self._plain_usd = 0.0

    def offer(self, number: int, conversation: Conversation, mended: list[Message]) -> None:
        plain = PlainLoop(self._tariff, "", [])
        for tokens in conversation.request_sizes():
            plain.send(tokens)
        plain_usd = plain.cost_usd
        self._plain_usd += plain_usd
        priority = plain_usd / (1 - self._random.random())
        if priority <= self._threshold:
            return
        recording = Recording.of(conversation.id, conversation.system, conversation.tools, mended)
        if not recording.steps:
            return
        work = _STEPS_TO_OPEN + len(recording.steps) + plain.peak_tokens // _TOKENS_A_STEP
        if work > self._most:
            steps = max(1, int(len(recording.steps) * self._most / work))
            recording, work = replace(recording, steps=recording.steps[:steps], ending=[]), int(self._most)
            self._cut = True
        heapq.heappush(self._chosen, _Chosen(priority, number, plain_usd, work, recording))
        self._work += work
        while self._work > self._most:
            dropped = heapq.heappop(self._chosen)
            self._work -= dropped.work
            self._threshold = dropped.priority

    def estimate(self, jobs: int | None, on_replay: Callable[[int, SessionReport], object]) -> Estimate:
        # The longest first, so that the processes end together.
        chosen = sorted(self._chosen, key=lambda item: -item.work)
        jobs = 1 if len(chosen) < 2 else jobs
        report = replay([item.recording for item in chosen], model=self._model, jobs=jobs)
        weight = cost = needed = missed = 0.0
        sound = []
        for item, session in zip(chosen, report.sessions, strict=True):
            if session.error or session.bill is None:
                continue
            stands_for = max(item.plain_usd, self._threshold)
            weight += stands_for
            cost += stands_for * session.bill
            needed += session.needed * stands_for / item.plain_usd
            missed += session.missed * stands_for / item.plain_usd
            sound.append(session)
            on_replay(item.number, session)
        return Estimate(
            model=self._model,
            bill=cost / weight if weight else None,
            in_view=1 - missed / needed if needed else None,
            plain_usd=self._plain_usd,
            cost_usd=self._plain_usd * cost / weight if weight else None,
            sampled=self._cut or self._threshold > 0,
            conversations=len(sound),
            steps=sum(session.steps for session in sound),
            failures=[f"{session.id}: {session.error}" for session in report.failures],
        )
