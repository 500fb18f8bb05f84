"""The loop: from an input, through steps and calls, to an outcome."""

import logging
from dataclasses import dataclass
from typing import Any

from longwatch.agent.calls import Calls, Toolbox
from longwatch.agent.degraded import Degraded
from longwatch.agent.outcome import Outcome
from longwatch.agent.output import Output
from longwatch.context.content import readable
from longwatch.context.settings import Limits
from longwatch.context.state import State
from longwatch.engine.effects import Discarded, Flow, Show
from longwatch.engine.fit import state_facts
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.engine.step import step
from longwatch.journal.events import Ended, Failure, Received, Resumed, Told
from longwatch.model.faults import TRANSIENT
from longwatch.model.stops import Stop
from longwatch.model.stream import TextDelta
from longwatch.text import clean, inert, tagged

logger = logging.getLogger("longwatch")


@dataclass(frozen=True)
class Definition:
    """An agent, as its runs need it."""

    setup: Setup
    toolbox: Toolbox
    max_steps: int
    output: Output | None
    degraded: Degraded | None


@dataclass
class Run:
    """One call of `send` or `resume`."""

    log: Log
    agent: Definition
    deps: Any
    live: bool

    def flow(self, message: Received | None) -> Flow[None]:
        """Shows the outcome last, once the session is free again."""
        log = self.log
        log.refresh()
        if message:
            log.store.post(log.session_id, message, log.clock.now())
        elif not log.life:  # taking the lease would create the session
            yield Show(self._outcome(log.state))
            return
        self._main = yield from self.agent.setup.catalog.spec(self.agent.setup.catalog.main)
        try:
            yield from log.acquire()
            outcome = yield from (self._answer(message.input_id) if message else self._resume())
        finally:
            log.release()
        yield Show(outcome)

    def _answer(self, input_id: str) -> Flow[Outcome]:
        log, delivered = self.log, False
        # While we waited, the writer before us may have taken our input, and even answered it.
        for _, _, event in log.catch_up():
            delivered = delivered or (isinstance(event, Received) and event.input_id == input_id)
            if delivered and isinstance(event, Ended):
                return self._outcome(log.state)
        yield from self._finish_calls()
        live = self.live
        while not delivered:
            if not self._take_mail(start_turn=True):
                return Outcome("failed", error=Failure("erased", "The session was erased while the message waited."))
            if not (delivered := log.state.turn.input_id == input_id):
                self.live = False  # an earlier sender's turn, which is not for our stream
                yield from self._turn()
        self.live = live
        yield from self._turn()
        return self._outcome(log.state)

    def _resume(self) -> Flow[Outcome]:
        log = self.log
        state = log.refresh()
        if state.turn.ended and state.turn.ended.error:
            log.add(Resumed())
        if state.turn.running:
            yield from self._turn()
        while self._take_mail(start_turn=True):
            yield from self._turn()
        log.commit()
        return self._outcome(state)

    def _take_mail(self, start_turn: bool) -> bool:
        """Take in what was left for the session, up to one new input. Returns whether a turn is now running."""
        log = self.log
        if log.state.paused and not start_turn:
            return True
        mail = log.mail()
        for item in mail:
            if not isinstance(item.event, Received):
                log.take(item)
        for item in mail:
            if isinstance(event := item.event, Received) and (event.steering or start_turn):
                # So that the facts open the conversation, and the user has the last word.
                state_facts(log, self._limits())
                log.take(item)
                start_turn = start_turn and event.steering
        return log.state.turn.running

    def _limits(self) -> Limits:
        """Those of the model that was asked last, which is the likeliest to read what comes next."""
        setup, last = self.agent.setup, self.log.state.cache.request
        return setup.limits(setup.catalog.known(last.model if last else "") or self._main)

    def _finish_calls(self) -> Flow[None]:
        if self.log.state.calls:
            yield from Calls(self.log, self.agent.toolbox, self._limits(), self.deps, self.live).run()

    def _turn(self) -> Flow[None]:
        log, agent = self.log, self.agent
        corrected = False
        try:
            while True:
                yield from self._finish_calls()
                self._take_mail(start_turn=False)
                reply = yield from step(log, agent.setup, self.live, agent.max_steps)
                if reply.stop is Stop.CALLS:
                    continue
                if not (problem := self._check_output()):
                    log.add(Ended("answered"))
                    break
                log.add(
                    Told("invalid_output", tagged("note", f"That answer is invalid: {inert(problem)}\nCorrect it."))
                )
                if self.live:
                    log.commit()
                    yield Show(Discarded("invalid_output"))
                if corrected:
                    raise Stopped(
                        "invalid_output", f"The answer failed validation twice: {problem}", None, log.state.turn.answer
                    )
                corrected = True
        except Stopped as stopped:
            logger.warning("Session %s stopped: %s", log.session_id, stopped.failure.reason)
            if text := self._degraded_answer(stopped.failure):
                note = f"You could not be reached, so the user was sent this stock answer: {inert(text)}"
                log.add(Told("degraded", tagged("note", note)))
                log.add(Ended("answered", stopped.failure, degraded_text=clean(text)))
                if self.live:
                    log.commit()
                    yield Show(TextDelta(text))
            else:
                log.add(Ended("failed", stopped.failure, partial=stopped.partial))
        log.commit()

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

    def _outcome(self, state: State) -> Outcome:
        turn, ended = state.turn, state.turn.ended
        if ended is None:
            return Outcome("failed", error=Failure("nothing_to_resume", "The session has had no message yet."))
        answered = ended.status == "answered" and not ended.degraded_text
        return Outcome(
            status=ended.status,
            text=turn.answer if answered else ended.degraded_text,
            output=self.agent.output.read(turn.answer) if answered and self.agent.output else None,
            error=ended.error,
            partial=ended.partial,
            degraded=bool(ended.degraded_text),
            model=turn.model,
            steps=turn.steps,
            cost_usd=turn.spend.usd,
        )
