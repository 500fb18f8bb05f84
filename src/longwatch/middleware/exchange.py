"""One request from the caller, as a flow: take in what is new, ask, answer `recall` inside, and remember the reply."""

from dataclasses import dataclass, field
from typing import Any

from longwatch.actions.builtin import run_recall
from longwatch.actions.record import Recorder
from longwatch.actions.toolbox import Toolbox
from longwatch.engine.ask import Reply, Wish, ask
from longwatch.engine.effects import Flow, Show
from longwatch.engine.setup import Setup, Stopped
from longwatch.guards.session import OpenSession
from longwatch.journal import events as ev
from longwatch.journal import prefixes
from longwatch.journal.ledger import digest
from longwatch.journal.prefixes import Prefix
from longwatch.middleware import intake
from longwatch.middleware.history import (
    Turn,
    Unsupported,
    check_pairs,
    extended,
    prefix_hashes,
    read_turns,
    reply_hashes,
)
from longwatch.middleware.recognise import Conversations, Place
from longwatch.middleware.relay import Relay, joined
from longwatch.middleware.setups import Setups, recall_name
from longwatch.model.stops import Stop
from longwatch.model.stream import Accumulator
from longwatch.tools.errors import ToolError

_MOST_HIDDEN_STEPS = 25


@dataclass(frozen=True)
class Answer:
    message: dict[str, Any]


@dataclass
class Exchange:
    conversations: Conversations
    setups: Setups
    box: Toolbox
    body: dict[str, Any]
    case: OpenSession | None
    relay: Relay | None = None
    replies: list[dict[str, Any]] = field(default_factory=list)

    def flow(self) -> Flow[None]:
        """Shows the caller's frames if it streams, and last the `Answer`. Raises Stopped or Unsupported."""
        turns, hashes, place = self._find()
        log = place.log
        try:
            setup = self.setups.for_request(self.body, log.state)
            spec = yield from setup.catalog.spec(setup.catalog.main)
            record = Recorder(log, self.box, setup.limits(spec))
            row = self._take_in(record, place, turns, hashes)
            try:
                message = yield from self._reply(record, setup, row, turns[-1])
            except Stopped as stopped:
                log.add(ev.Ended("failed", stopped.failure))
                log.commit()
                raise
        finally:
            self.conversations.release(log)
        yield Show(Answer(message))

    @property
    def case_id(self) -> str | None:
        return self.case.id if self.case else None

    @property
    def continues_thread(self) -> str | None:
        return (self.body.get("thread") or {}).get("previous_message_id")

    @property
    def _root(self) -> str:
        """Conversations of different sessions or end users are never compared."""
        return digest(self.case_id, (self.body.get("metadata") or {}).get("user_id"))

    def _find(self) -> tuple[list[Turn], list[str], Place]:
        store, root, held = self.conversations.store, self._root, None
        if previous := self.continues_thread:
            # The caller sends only what is new, so its history has no other name than this id.
            held = prefixes.find(store, digest(root, previous), self._config)
            if not held or held.fate != "kept":
                raise Unsupported
            root = extended(prefixes.history_hash(store, held), held.exact)
        # Async tools answer a call more than once. Leaving later would unbind the thinking from our `recall`.
        if any(str(tool.get("type")).startswith("wait_") for tool in self.body.get("tools") or ()):
            raise Unsupported
        try:
            turns = read_turns(self.body["messages"])
            hashes = prefix_hashes(root, turns, self.body["messages"])
            if not any(hashes) or (held and turns[0].role != "user"):
                raise Unsupported
            check_pairs(turns[-3:])
        except (KeyError, TypeError, AttributeError):  # not a list of messages, as the API will say
            raise Unsupported from None
        if held:
            return turns, hashes, Place(self.conversations.continuing(held, self.case_id))
        return turns, hashes, self.conversations.find(turns, hashes, self._config, self.case_id)

    @property
    def _config(self) -> str:
        return self.setups.system_hash(self.body)

    def _take_in(self, record: Recorder, place: Place, turns: list[Turn], hashes: list[str]) -> Prefix:
        log = record.log
        facts = self.case.current_facts() if self.case else None
        with log.transaction():
            if facts is not None:
                intake.share_facts(record, facts)
            intake.take_turns(record, place, turns)
            if not log.state.turn.running or log.state.seq == (place.row and place.row.replied_seq):
                log.add(ev.Resumed())
            last_hash = next(filter(None, reversed(hashes)))
            row = place.retry or Prefix(
                last_hash, log.session_id, log.state.seq, self._config, turns[-1].role != "user"
            )
            prefixes.save(log.store, row)
        return row

    def _reply(self, record: Recorder, setup: Setup, row: Prefix, last_turn: Turn) -> Flow[dict[str, Any]]:
        log, relay, recall = record.log, self.relay, recall_name(setup.config.tools)
        wish = Wish(live=bool(relay), accumulator=relay.accumulator if relay else Accumulator)
        if relay:
            relay.recall = recall
        summaries: list[ev.Spend] = []
        with log.watching(lambda event: self._observe(record, event, summaries)):
            for _ in range(_MOST_HIDDEN_STEPS):
                wish.must_continue = bool(log.state.paused)
                reply = yield from ask(log, setup, wish)
                self.replies.append(reply.message)
                self._answer_recalls(record, recall)
                if reply.stop is not Stop.CALLS or log.state.calls:
                    break
            else:
                raise Stopped("step_budget", f"The model called only {recall}, {_MOST_HIDDEN_STEPS} times in a row.")
        message = joined(self.replies, summaries, recall)
        if relay:
            message["id"] = relay.message_id or message.get("id")
        self._remember(record, row, reply, message, last_turn)
        return message

    def _observe(self, record: Recorder, event: ev.Event, summaries: list[ev.Spend]) -> None:
        if isinstance(event, ev.Folded | ev.SummaryFailed) and event.spend:
            summaries.append(event.spend)
        elif isinstance(event, ev.CacheMissed) and event.cause in ("system_changed", "tools_changed"):
            cost = f"{event.tokens:,} tokens" + (f", ${event.usd:.4f}" if event.usd else "")
            # The text that differs may be private, so only the journal has it.
            self.setups.say_once(
                f"A request missed the cache ({event.cause}: {cost}). If that changes on each call, each call pays it. "
                f"The journal of session {record.log.session_id} names the difference.",
                topic=event.cause,
            )

    def _answer_recalls(self, record: Recorder, recall: str) -> None:
        log = record.log
        record.count = max(1, len(log.state.calls))
        for call in [call for call in log.state.calls if call.name == recall]:
            try:
                found = run_recall(log, call.arguments if isinstance(call.arguments, dict) else {}, record.space())
                log.add(ev.ToolFinished(call.id, "recall", found))
            except ToolError as error:
                record.fail(call, error.category, str(error))

    def _remember(self, record: Recorder, row: Prefix, reply: Reply, message: dict[str, Any], last_turn: Turn) -> None:
        log = record.log
        with log.transaction():
            if reply.stop is Stop.ANSWER:
                log.add(ev.Ended("answered"))
            elif reply.stop not in (Stop.CALLS, Stop.PAUSE, Stop.COMPACTED):
                log.add(
                    ev.Ended(
                        "failed", ev.Failure(reply.stop.name.lower(), f"It stopped with {reply.event.stop_reason}.")
                    )
                )
            exact, loose = reply_hashes([*(last_turn.blocks if row.continues else ()), *message["content"]])
            hidden = len(self.replies) > 1 or len(message["content"]) < len(reply.message["content"])
            row = row._replace(
                replied_seq=log.state.seq, exact=exact, loose=loose, fate=reply.event.fate, hidden=hidden
            )
            prefixes.save(log.store, row)
            if self.body.get("thread"):
                prefixes.save(log.store, row._replace(hash=digest(self._root, message.get("id"))))
