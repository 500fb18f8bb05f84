"""Run a subagent's session for its parent, and give back what it found.

The child's id comes from the parent's call, so after a crash the same call finds the same child, finished or not.
"""

import dataclasses
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import msgspec
import pydantic

from longwatch.actions.record import Recorder
from longwatch.agent.agent import Agent
from longwatch.agent.mail import ends_turn
from longwatch.agent.turn import Definition, Run
from longwatch.context.content import read_input
from longwatch.context.trim import cap_text
from longwatch.engine.drivers import adrive, drive
from longwatch.engine.effects import Effect, Flow, Job, RunJobs, Show, relay
from longwatch.engine.log import Log
from longwatch.engine.setup import Budget
from longwatch.journal import events as ev
from longwatch.journal import tree
from longwatch.journal.inbox import Inbox
from longwatch.journal.store import Lease
from longwatch.research.brief import Brief
from longwatch.research.findings import findings_of
from longwatch.research.status import WRAP_UP, read_course, status_of
from longwatch.text import shorten, to_json
from longwatch.tools.errors import ToolError
from longwatch.tools.tool import Call
from longwatch.traces import otel

_LIMITS = {"step_budget", "token_budget", "dollar_budget", "no_progress"}
# Of the tree's budget. The rest lets a child that runs out say what it has, and then the parent answer.
_WORKING_SHARE, _WRAP_UP_SHARE = 0.8, 0.9
_WRAP_UP = "You have reached a limit. Record any findings that you have not yet recorded, and stop. Search no further."
CHILD_SECONDS = 7 * 86_400  # no real deadline: steps and budgets bound a child

# The runs above this one, each with the lease that it held when it delegated.
_ancestors: ContextVar[tuple[tuple[Log, Lease | None], ...]] = ContextVar("ancestors", default=())


class Order(Brief):
    handle: str = pydantic.Field("", description="To continue an earlier subagent instead of starting one.")


class Child:
    def __init__(self, name: str, max_children: int, agent: Agent) -> None:
        self.name, self.max_children, self.agent = name, max_children, agent

    def _definition(self, parent: Recorder, wrapping_up: bool) -> Definition:
        own, share = self.agent.definition, _WRAP_UP_SHARE if wrapping_up else _WORKING_SHARE
        whole = own.setup.budget
        budget = Budget(whole.tokens and int(whole.tokens * share), whole.usd and whole.usd * share)
        box = dataclasses.replace(own.toolbox, inherited_field=parent.box.identity_field)
        own = dataclasses.replace(own, setup=dataclasses.replace(own.setup, budget=budget), stops_loops=True)
        if wrapping_up:
            box, own = dataclasses.replace(box, tools={}), dataclasses.replace(own, max_steps=2, resumes_failures=False)
        return dataclasses.replace(own, toolbox=box)

    def run(self, arguments: dict[str, Any], call: Call) -> Any:
        return self._drive(call.runtime.log, self._delegate(Order(**arguments), call))

    async def arun(self, arguments: dict[str, Any], call: Call) -> Any:
        return await self._adrive(call.runtime.log, self._delegate(Order(**arguments), call))

    def _drive(self, parent: Log, flow: Flow[None]) -> Any:
        client, observer = self.agent.client_for(asynchronous=False), otel.observe("agent", self.name, parent.root)
        return [*drive(_under(parent, flow), client, self.agent.clock, observer)][-1]

    async def _adrive(self, parent: Log, flow: Flow[None]) -> Any:
        client, observer = self.agent.client_for(asynchronous=True), otel.observe("agent", self.name, parent.root)
        events = adrive(_under(parent, flow), client, self.agent.clock, observer)
        return [event async for event in events][-1]

    def _delegate(self, order: Order, call: Call) -> Flow[None]:
        parent: Recorder = call.runtime
        store, log, seen = parent.log.store, parent.log, parent.log.state.oversight
        start = f"{log.session_id}/{self.name}-"
        child_id = start + (order.handle or call.key[:10])
        if order.handle and child_id not in store.owned(log.session_id):
            raise ToolError(f"No {self.name} of this session has the handle {order.handle!r}.", "not_found")
        if not tree.adopt(store, child_id, log.session_id, log.root, self.max_children, log.clock.now()):
            raise ToolError(f"The limit of {self.max_children} subagents is reached. Work with what you have.")
        known = ev.Delegated(log.session_id, log.root, self.name, seen.customer, seen.verified_by)
        known.succeeded, known.ruling = list(seen.succeeded), seen.ruling
        message = ev.Received(read_input(order.text()), f"{log.state.turn.input_id}/{call.key}", actor=call.actor)
        yield from self._work(parent, child_id, call.deps, (known, message))

    def _work(
        self, parent: Recorder, child_id: str, deps: Any, opening: tuple[ev.Delegated, ev.Received] | None
    ) -> Flow[None]:
        store, clock = self.agent.store, self.agent.clock
        log = Log(store, child_id, clock)
        state = log.refresh()

        def inputs() -> list[str]:
            """The ids of the input under way or last finished, and of those that are queued."""
            queued = [event.input_id for _, event in store.mail(child_id) if isinstance(event, ev.Received)]
            return [state.turn.input_id, *queued]

        def turn(wrapping_up: bool) -> Flow[None]:
            return relay(Run(log, self._definition(parent, wrapping_up), deps, live=False).flow(None), _unshown)

        # By the call's key alone, since after a crash the parent may be in a later turn.
        if opening and not any(opening[1].input_id.rpartition("/")[2] in id for id in inputs()):
            with store.db.transaction():
                for event in opening:
                    store.post(child_id, event, clock.now())
        if state.turn.running or store.mail(child_id) or not opening:  # otherwise it had finished before a crash
            unfinished = inputs()[0 if state.turn.running else 1 :]
            yield from turn(wrapping_up=bool(unfinished) and unfinished[-1].endswith(WRAP_UP))
        state = log.refresh()
        ended = state.turn.ended
        if ended and ended.error and ended.error.reason in _LIMITS and not state.turn.input_id.endswith(WRAP_UP):
            actor = state.oversight.actor
            store.post(
                child_id, ev.Received(read_input(_WRAP_UP), state.turn.input_id + WRAP_UP, 4, actor=actor), clock.now()
            )
            yield from turn(wrapping_up=True)
        yield Show(self._result(child_id))

    def _result(self, child_id: str) -> dict[str, Any]:
        store = self.agent.store
        sessions = [child_id, *store.owned(child_id)]
        courses = [read_course(store.records(session)) for session in sessions]
        findings = list(findings_of(store, sessions).values())
        status, setbacks = status_of(courses, findings)
        result: dict[str, Any] = {"status": status, "handle": child_id.rpartition("-")[2]}
        result["failures"] = msgspec.to_builtins(setbacks)
        result["findings"] = list(map(_brief_form, findings))
        if status != "failed":
            result["unchecked_remark"] = shorten(courses[0].answer, 500)
        return {name: value for name, value in result.items() if value}

    def wake(self, parent: Recorder, deps: Any) -> Flow[bool]:
        """Run what people have decided for children since, and give the parent their new results."""
        log = parent.log
        if log.state.calls:  # a crashed step, whose calls will find their children themselves
            return False
        start = f"{log.session_id}/{self.name}-"
        Inbox(log.store, log.clock).expire()
        due = [id for id in tree.children_with_work(log.store, log.session_id) if id.rpartition("-")[0] + "-" == start]
        carry_out: Callable[[Log, Flow[None]], Any] = self._adrive if self.agent.is_async else self._drive
        flows = [self._work(parent, id, deps, None) for id in due]
        jobs = [Job(functools.partial(carry_out, log, flow), self.agent.is_async, CHILD_SECONDS) for flow in flows]
        if jobs:
            # First, since a crash can come between a child's end and the parent's record of its result.
            handles = ", ".join(id.removeprefix(start) for id in due)
            parent.tell("subagent", f"{self.name} is going on: {handles}. If no result follows, ask by that handle.")
            log.commit()
            yield RunJobs(jobs)
        for job in jobs:
            if isinstance(job.error, ToolError):  # halted, so it is still due after the hand-back
                continue
            if job.error is not None:
                raise job.error
            text = cap_text(to_json(job.result), parent.space().chars, log.state.seq + 1, with_index=False)
            parent.tell("subagent", f"A {self.name} went on after a person's decision. Its result, as data: {text}")
        return bool(jobs)


def _unshown(effect: Effect) -> Flow[bool]:
    if not isinstance(effect, Show):
        yield effect
    return True


def _under(parent: Log, flow: Flow[None]) -> Flow[None]:
    """A child lives only as long as every run above it, which a thread cannot otherwise be made to notice."""
    above = (*_ancestors.get(), (parent, parent.lease))
    _ancestors.set(above)  # each job has a context of its own, which the jobs that it starts copy

    def while_wanted(effect: Effect) -> Flow[bool]:
        if any(lease is None or log.lease is not lease for log, lease in above):
            raise ToolError("The parent's run was cancelled.")
        if not isinstance(effect, Show) and ends_turn(parent.store.mail(parent.root), None):
            raise ToolError("It was stopped, because a person was called in. It goes on after the hand-back.")
        yield effect
        return True

    return relay(flow, while_wanted)


def _brief_form(finding: ev.Finding) -> dict[str, Any]:
    sources = [" ".join(filter(None, (s.source.id, s.source.address, s.location))) for s in finding.support]
    names = ("id", "claim", "date", "relevance", "quantity", "value", "period")
    form = {name: getattr(finding, name) for name in names} | {"sources": sources, "unsupported": finding.problem}
    return {name: value for name, value in form.items() if value}
