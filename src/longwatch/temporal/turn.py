"""One turn of a session on a worker: the agent's own run, which here also stores the outcome for clients."""

import dataclasses
from typing import Any

import msgspec

from longwatch.agent.agent import Agent
from longwatch.agent.mail import ends_turn
from longwatch.agent.outcome import Outcome
from longwatch.agent.turn import Run
from longwatch.engine.effects import Flow
from longwatch.engine.log import Log
from longwatch.errors import LongwatchError, WriterReplaced
from longwatch.journal.events import Ended, Failure, Received, Resumed
from longwatch.journal.store import Lease, Mail
from longwatch.temporal import requests
from longwatch.temporal.outcomes import Outcomes
from longwatch.text import clean

MOST_RETRIES = 5
LONGEST_WAIT_SECONDS = 86_400
# `reconcile` is asked again about an unknown outcome, less and less often, since it may not have known at first.
_FIRST_RECHECK_SECONDS, _LAST_RECHECK_SECONDS = 15, 3_600


class _Log(Log):
    tool_choice: dict[str, Any] | None = None

    def take(self, mail: Mail) -> None:
        """A client does not have the agent, so its messages get the agent's `tool_choice` here."""
        if isinstance(mail.event, Received) and not mail.event.tool_choice:
            mail = Mail(mail.id, msgspec.structs.replace(mail.event, tool_choice=self.tool_choice))
        super().take(mail)


class Turn(Run):
    """After its flow, `seconds` says when the session next needs a worker, if nothing wakes it before."""

    def __init__(self, agent: Agent, session: str, has_callback: bool) -> None:
        log = _Log.wake(agent.store, session, agent.clock)
        log.tool_choice = agent.tool_choice(None)
        super().__init__(log, agent.definition, agent.deps, live=False)
        self.seconds: float | None = None
        self._lease: Lease | None = None
        self._inbox, self._has_callback = agent.inbox, has_callback
        self._outcomes = Outcomes(agent.store, session, None)

    def flow(self, message: Received | None) -> Flow[None]:
        yield from super().flow(message)
        self.log.rest()

    def _resume(self) -> Flow[Outcome]:
        log = self.log
        self._lease = log.lease
        was_cut_short = log.refresh().turn.running
        resumes = requests.unanswered(log.store, log.session_id, only_resumes=True)
        retry_at = self._report()  # a worker may have died between a turn and its outcome
        if retry_at is None or retry_at <= log.clock.now():
            self.agent = dataclasses.replace(self.agent, resumes_failures=bool(resumes) or retry_at is not None)
            yield from self._reopen(has_news=self._owes_an_answer())
            if not log.state.turn.running:
                self._take_mail(start_turn=True)
            if log.state.turn.running:
                yield from self._turn()
            log.commit()
            retry_at = self._report(resumes)
        if retry_at is None and (was_cut_short or any(isinstance(event, Received) for _, event in log.mail())):
            self.seconds = 0
        else:
            self._wake_at([retry_at, *self._item_times()])
        return self._outcome()

    def _wake_at(self, times: list[float | None]) -> None:
        first = min((time for time in times if time is not None), default=None)
        self.seconds = None if first is None else max(0.05, first - self.log.clock.now())

    def keep_deadlines(self) -> None:
        """In place of the flow, when that raises. An approval that expires here wakes the session."""
        self._wake_at([item.deadline for item in self._inbox.items(session_id=self.log.session_id, kind="approval")])

    def _owes_an_answer(self) -> bool:
        """An item has been decided since the last outcome. A crash can hide that, if it was a subagent's."""
        last = self._outcomes.last() if self.agent.wakers else None
        if not (last and last.outcome.pending):
            return False
        still_open = {item.id for item in self._inbox.items(session_id=self.log.session_id)}
        return any(item.id not in still_open for item in last.outcome.pending)

    def _item_times(self) -> list[float | None]:
        if not (self.log.state.oversight.pending or self.agent.wakers):
            return []
        now, items = self.log.clock.now(), self._inbox.items(session_id=self.log.session_id)  # which expires them
        ages = [now - item.created_at for item in items if item.kind == "unknown_effect"]
        return [
            *(item.deadline for item in items if item.kind == "approval"),
            *(now + max(age, _FIRST_RECHECK_SECONDS) for age in ages if age < _LAST_RECHECK_SECONDS),
        ]

    def _report(self, resumes: list[str] | None = None) -> float | None:
        """Store the outcomes of the turns that have ended, or say when the last is to be tried again."""
        log, db = self.log, self.log.store.db
        marks = db.run(
            "SELECT seq FROM events WHERE session = ? AND seq > (SELECT reported_seq FROM sessions WHERE id = ?) "
            "AND kind IN ('received', 'resumed', 'ended') ORDER BY seq",
            (log.session_id, log.session_id),
        )
        records = [log.store.record(log.session_id, seq) for (seq,) in marks]
        inputs: list[str] = []
        retries = 0
        for n, (seq, at, event) in enumerate(records, 1):
            if isinstance(event, Received):
                inputs.append(event.input_id)
            if not isinstance(event, Ended):
                continue
            following = records[n].event if n < len(records) else None
            retry_at = event.error.retry_at if event.status == "failed" and event.error else None
            if retry_at is not None and retries < MOST_RETRIES and retry_at - at <= LONGEST_WAIT_SECONDS:
                if isinstance(following, Resumed):
                    retries += 1
                    continue
                if not following and not ends_turn(log.mail(), self._is_urgent()):
                    return retry_at
            if following:  # someone ran the session without a worker, and it has gone on since
                self._store(self._outcome_at(seq), inputs, seq)
            else:
                self._store(self._outcome(), [*inputs, *(resumes or ())], seq)
                resumes = None
            inputs, retries = [], 0
        if resumes and (last := self._outcomes.last()) and last.outcome.error == self._outcome().error:
            self._outcomes.repeat(last.number, resumes)
        elif resumes:
            self._outcomes.add(self._outcome(), resumes, self._has_callback)
        return None

    def _outcome_at(self, seq: int) -> Outcome:
        past = Log(self.log.store, self.log.session_id, self.log.clock)
        next(record for record in past.catch_up() if record.seq == seq)
        return Run(past, self.agent, self.deps, live=False)._outcome()

    def _store(self, outcome: Outcome, answers: list[str], seq: int) -> None:
        with self.log.store.db.transaction():
            self._fenced("reported_seq = ?", seq)
            self._outcomes.add(outcome, answers, self._has_callback)

    def give_up(self, error: Exception) -> None:
        """Tell those who wait. Their messages stay queued, for a `resume` once the cause is mended."""
        cause = str(error) if isinstance(error, LongwatchError) else "See the worker's log."
        outcome = Outcome("failed", error=Failure("worker_error", clean(f"{type(error).__name__}: {cause}")))
        store = self.log.store
        with store.db.transaction():
            if self._lease:  # if another worker has the session by now, it will answer them
                self._fenced("fence = fence")
            self._outcomes.add(outcome, requests.unanswered(store, self.log.session_id), self._has_callback)

    def _fenced(self, change: str, *values: int) -> None:
        lease = self._lease
        assert lease
        sql = f"UPDATE sessions SET {change} WHERE id = ? AND life = ? AND fence = ? RETURNING 1"
        if not self.log.store.db.run(sql, (*values, lease.session, lease.life, lease.fence)):
            raise WriterReplaced(f"Another writer has taken session {lease.session!r}.")
