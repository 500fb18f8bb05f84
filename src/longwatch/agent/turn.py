"""The loop: from an input, through steps and calls, to an outcome."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longwatch.actions import decisions
from longwatch.actions.calls import Calls
from longwatch.actions.notices import Notices
from longwatch.actions.record import Recorder
from longwatch.actions.toolbox import Toolbox
from longwatch.agent.degraded import Degraded
from longwatch.agent.extension import Waker
from longwatch.agent.mail import IsUrgent, ends_turn, take_all_but_inputs, take_mail
from longwatch.agent.outcome import Outcome, outcome_of, with_subagents
from longwatch.agent.output import Output
from longwatch.context.content import readable
from longwatch.context.oversight import spoken
from longwatch.engine.effects import Discarded, Effect, Flow, Show, Sleep, relay
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.engine.step import step
from longwatch.errors import StoreError
from longwatch.escalation.handoff import Watch
from longwatch.escalation.settings import Escalation
from longwatch.journal.events import Ended, EscalationAsked, Failure, Received, Resumed
from longwatch.model.faults import TRANSIENT
from longwatch.model.stops import Stop
from longwatch.model.stream import TextDelta
from longwatch.model.table import Spec
from longwatch.text import clean
from longwatch.traces.alerts import Alerts

logger = logging.getLogger("longwatch")

_MOST_REPEATS, _MOST_POLLS = 5, 24

_MAIL_CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Definition:
    """An agent, as its runs need it."""

    setup: Setup
    toolbox: Toolbox
    max_steps: int
    output: Output | None
    degraded: Degraded | None
    escalation: Escalation | None
    notices: Notices
    alerts: Alerts
    wakers: Sequence[Waker] = ()
    stops_loops: bool = False  # for a subagent, which has nobody to hand a loop to
    resumes_failures: bool = True  # False when the queued input replaces a turn that has failed

    @property
    def main_spec(self) -> Spec:
        """The defaults, until the Models API has been asked about a model that the table lacks."""
        catalog = self.setup.catalog
        return catalog.known(catalog.main) or Spec(catalog.main)


class Run:
    """One call of `send` or `resume`."""

    def __init__(self, log: Log, agent: Definition, deps: Any, live: bool) -> None:
        self.log, self.agent, self.deps, self.live = log, agent, deps, live
        setup = agent.setup
        self._main = agent.main_spec
        self._record = Recorder(log, agent.toolbox, setup.limits(self._main))
        settings, channel = agent.escalation or Escalation(), agent.notices.channel_for("handoff")
        self._watch = Watch(self._record, setup, self._main, settings, bool(agent.escalation), channel)

    def flow(self, message: Received | None) -> Flow[None]:
        """Shows the outcome last, once the session is free again."""
        log = self.log
        log.refresh()
        if message:
            log.store.post(log.session_id, message, log.clock.now())
        elif not log.life:  # taking the lease would create the session
            yield Show(self._outcome())
            return
        catalog = self.agent.setup.catalog
        if catalog.known(self._main.id) or not self._is_request(message):  # which must not wait for the Models API
            self._main = self._watch.spec = yield from catalog.spec(self._main.id)
        try:
            yield from log.acquire()
            outcome = yield from (self._answer(message) if message else self._resume())
        except BaseException:  # such as a reader who leaves once the confirmation has been shown
            self.agent.notices.deliver_later(session_id=log.session_id)
            raise
        finally:
            log.release()
        self._check_alerts()
        yield from self.escalate()
        yield Show(outcome)

    def _check_alerts(self) -> None:
        """Their notices go out in the background, as those that a crash has left do, so no customer waits."""
        try:
            if self.agent.alerts.is_due():
                self.agent.alerts.check()
        except StoreError as error:  # the outcome is stored, and must reach its caller
            logger.warning("Alerts could not be checked (%s)", type(error).__name__)

    def escalate(self) -> Flow[None]:
        """Act on the escalations that code has asked for, and send notices.

        One that finds a turn running is left to it. Every turn looks again once it has let go, so none is missed.
        """
        log = self.log
        while any(isinstance(event, EscalationAsked) for _, event in log.mail()) and log.try_acquire():
            try:
                log.refresh()
                take_all_but_inputs(self._record, log.mail())
                yield from self._watch.as_asked(narrate=False)
                log.commit()
            finally:
                log.release()
        yield from self.agent.notices.deliver(log.session_id)

    def _answer(self, message: Received) -> Flow[Outcome]:
        log, input_id, delivered = self.log, message.input_id, False
        # While we waited, the writer before us may have taken our input, and even answered it.
        for _, _, event in log.catch_up():
            delivered = delivered or (isinstance(event, Received) and event.input_id == input_id)
            if delivered and isinstance(event, Ended):
                return self._outcome()
        if log.state.oversight.pending and not self._is_request(message):
            yield from decisions.catch_up(self._record, self.deps)
        if not self._is_request(message):
            yield from self._wake()
        live = self.live
        while not delivered:
            if not self._is_queued(input_id):
                return Outcome("failed", error=Failure("erased", "The session was erased while the message waited."))
            self._take_mail(start_turn=True)
            if not (delivered := not self._is_queued(input_id)):
                self.live = False  # an earlier sender's turn, which is not for our stream
                yield from self._turn()
                if not self._is_queued(input_id):  # a request for a person jumped the queue, and took ours along
                    return self._outcome()
        self.live = live
        yield from self._turn()
        return self._outcome()

    def _is_queued(self, input_id: str) -> bool:
        return any(isinstance(event, Received) and event.input_id == input_id for _, event in self.log.mail())

    def _reopen(self, has_news: bool = False) -> Flow[None]:
        """Take in what people have decided, and set the last turn going again if it has anything left to do."""
        log = self.log
        state = log.refresh()
        yield from decisions.catch_up(self._record, self.deps)
        self._take_mail(start_turn=False)
        seen, ended = state.oversight, state.turn.ended
        is_due = bool((yield from self._wake()) or state.deferred or seen.asked)
        is_due = is_due or bool((has_news or seen.news) and not seen.holder)
        has_failed = ended and ended.error and self.agent.resumes_failures
        if not state.turn.running and state.current and (is_due or has_failed):
            log.add(Resumed())

    def _resume(self) -> Flow[Outcome]:
        yield from self._reopen()
        log, state = self.log, self.log.state
        while True:
            if state.turn.running:
                yield from self._turn()
            self._take_mail(start_turn=True)
            if not state.turn.running:
                log.commit()
                return self._outcome()

    def _wake(self) -> Flow[bool]:
        woken = False
        for waker in () if self.log.state.oversight.holder else self.agent.wakers:
            woken = (yield from waker(self._record, self.deps)) or woken
        return woken

    def _is_looping(self) -> bool:
        polls = any(tool.poll_seconds for tool in self.agent.toolbox.tools.values())
        return self.log.state.oversight.repeats() >= (_MOST_POLLS if polls else _MOST_REPEATS)

    def _take_mail(self, start_turn: bool) -> None:
        state, setup = self.log.state, self.agent.setup
        # Those of the model that was asked last, which is the likeliest to read what comes next.
        last = state.cache.request
        self._record.limits = setup.limits(setup.catalog.known(last.model if last else "") or self._main)
        if start_turn or not state.paused:
            take_mail(self._record, start_turn, self._is_urgent())

    def _is_urgent(self) -> IsUrgent:
        escalation = self.agent.escalation
        if not escalation or "explicit_request" in escalation.soft or self.log.state.oversight.holder:
            return None
        return escalation.is_request

    def _is_request(self, message: Received | None) -> bool:
        is_urgent = self._is_urgent()
        return bool(message and is_urgent and is_urgent(spoken(message.content)))

    def _interrupted(self) -> bool:
        """Asked before each effect, so that a halt or a request for a person is not kept waiting by a long step."""
        seen = self.log.state.oversight
        before = seen.unanswered
        self._take_mail(start_turn=False)
        return bool(seen.asked) or (bool(self.agent.escalation) and seen.unanswered is not before)

    def _turn(self) -> Flow[None]:
        try:
            yield from self._work()
        except Stopped as stopped:
            logger.warning("Session %s stopped: %s", self.log.session_id, stopped.failure.reason)
            if text := self._degraded_answer(stopped.failure):
                self._record.tell(
                    "degraded", f"You could not be reached, so the user was sent this stock answer: {text}"
                )
                self.log.add(Ended("answered", stopped.failure, degraded_text=clean(text)))
            else:
                self.log.add(Ended("failed", stopped.failure, partial=stopped.partial))
        self.log.commit()
        if (ended := self.log.state.turn.ended) and (text := ended.degraded_text or ended.notice):
            yield from self._show(TextDelta(text))

    def _work(self) -> Flow[None]:
        log, agent, state = self.log, self.agent, self.log.state
        calls, corrected = Calls(self._record, self.deps, self.live), False
        while True:
            self._take_mail(start_turn=False)
            if holder := state.oversight.holder:
                if holder.handoff and holder.handoff.form != "halt":
                    yield from calls.run(list(state.deferred))  # what a person has approved still happens
                log.add(Ended("handed_off"))
                return
            if state.oversight.asked:
                if (yield from self._watch.as_asked()):
                    return
                continue
            if (yield from self._watch.before_acting()):
                return
            if waiting := state.calls or state.deferred:
                yield from calls.run(list(waiting), self._interrupted)
                continue
            if agent.stops_loops and self._is_looping():
                raise Stopped("no_progress", "The same calls kept giving the same results.")
            live = self.live and not self._watch.withholds_answer()
            reply = yield from relay(step(log, agent.setup, live, agent.max_steps), self._unless_called_away)
            if not reply or reply.stop is Stop.CALLS:
                continue
            if ends_turn(log.mail(), None):
                self._record.tell("unsent", "That reply was not sent, because a person was called in.")
                yield from self._show(Discarded("handed_off"))
                continue
            if (yield from self._watch.before_answering()):
                return
            if not (problem := self._check_output()):
                log.add(Ended("answered"))
                return
            self._record.tell("invalid_output", f"That answer is invalid: {problem}\nCorrect it.")
            yield from self._show(Discarded("invalid_output"))
            if corrected:
                message = f"The answer failed validation twice: {problem}"
                raise Stopped("invalid_output", message, partial=state.turn.answer)
            corrected = True

    def _unless_called_away(self, effect: Effect) -> Flow[bool]:
        """Gives up a step between its attempts, so that an outage does not keep a halt or a request waiting."""
        if isinstance(effect, Sleep) and not self.log.state.paused:
            return not (yield from self._called_away_within(effect))
        yield effect
        return True

    def _called_away_within(self, wait: Sleep) -> Flow[bool]:
        left = wait.seconds
        while not ends_turn(self.log.mail(), self._is_urgent()):
            if left <= 0:
                return False
            part = min(left, _MAIL_CHECK_SECONDS) if self.agent.escalation else left
            yield Sleep(part, wait.real)
            left -= part
        return True

    def _show(self, event: object) -> Flow[None]:
        return self.log.show(event, self.live)

    def _check_output(self) -> str | None:
        try:
            if self.agent.output:
                self.agent.output.read(self.log.state.turn.answer)
        except ValueError as error:
            return str(error)
        return None

    def _degraded_answer(self, failure: Failure) -> str | None:
        current = self.log.state.current
        if not (self.agent.degraded and current and failure.reason in TRANSIENT):
            return None
        return self.agent.degraded.answer(readable([part.block() for part in current.parts], current.seq))

    def _outcome(self) -> Outcome:
        outcome = outcome_of(self.log.state, self.agent.output)
        return with_subagents(outcome, self.log) if self.agent.wakers else outcome
