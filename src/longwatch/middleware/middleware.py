"""`lw.Middleware`: the context engine, retries and the journal in one line, under any loop that takes an SDK client."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import anthropic
from anthropic import APIRequest

from longwatch.actions.toolbox import Toolbox
from longwatch.clock import Clock, SystemClock
from longwatch.context.settings import Context
from longwatch.engine.drivers import adrive, drive
from longwatch.engine.effects import Discarded
from longwatch.engine.observer import Observer
from longwatch.engine.setup import Stopped
from longwatch.errors import ConfigError, InputError
from longwatch.guards.session import current_session
from longwatch.journal.store import Store
from longwatch.middleware import responses
from longwatch.middleware.exchange import Answer, Exchange
from longwatch.middleware.history import Unsupported
from longwatch.middleware.recognise import Conversations
from longwatch.middleware.relay import Relay
from longwatch.middleware.setups import Setups, can_manage
from longwatch.middleware.upstream import AsyncUpstream, Upstream
from longwatch.model.retry import Retry
from longwatch.model.table import Model, as_models
from longwatch.model.transport import MESSAGES
from longwatch.tools.secrets import Secrets
from longwatch.tools.tool import Tool
from longwatch.traces import otel

_MOST_GIVEN_UP = 1_000


class Middleware(anthropic.Middleware):
    """See docs/middleware.md. One instance can serve sync and async clients, and many conversations at once."""

    def __init__(
        self,
        store: str | os.PathLike[str] | Store | None = None,
        *,
        context: Context | None = None,
        keep: Mapping[str, Sequence[str]] | None = None,
        pin: Mapping[str, Sequence[str]] | None = None,
        secrets: Iterable[str] | Mapping[str, str] = (),
        retry: Retry | None = None,
        fallback: Sequence[str | Model] = (),
        models: Sequence[Model] = (),
        clock: Clock | None = None,
    ) -> None:
        context, keep, pin = context or Context(), keep or {}, pin or {}
        if context.notes:
            raise ConfigError("Context(notes=True) needs lw.Agent. Under the middleware, pin facts from code.")
        if context.compact_at_tokens:
            raise ConfigError("Context(compact_at_tokens=...) needs lw.Agent. Send context_management in your request.")
        if not (isinstance(keep, Mapping) and isinstance(pin, Mapping)):
            raise ConfigError('keep and pin map a tool\'s name to its fields, such as {"get_order": ["total"]}.')
        tools = {name: _rules(name, keep.get(name, ()), pin.get(name, ())) for name in {*keep, *pin}}
        self._box = Toolbox(tools, context=context, secrets=Secrets(secrets))
        self._clock = clock or SystemClock()
        self._setups = Setups(context, retry or Retry(), as_models(models), as_models(fallback))
        self.store = store if isinstance(store, Store) else Store(store)
        self._conversations = Conversations(self.store, self._clock)
        self._given_up: dict[str | None, Exception] = {}

    def _exchange(self, request: APIRequest) -> Exchange | None:
        body = request.json
        if request.method.lower() != "post" or request.url.partition("?")[0] != MESSAGES or not isinstance(body, dict):
            return None
        if extra := request.options.extra_json:
            merged = body | dict(extra)
            body = {name: value for name, value in merged.items() if not isinstance(value, anthropic.Omit)}
        if not can_manage(body):
            return None
        # No header can tell the SDK not to retry a lost connection, so its retries get our answer again.
        if request.retries_taken and (error := self._given_up.get(request.options.idempotency_key)):
            raise error
        case = current_session()
        return Exchange(self._conversations, self._setups, self._box, body, case, Relay() if request.stream else None)

    def handle(self, request: APIRequest, call_next: Any) -> Any:
        if not (exchange := self._exchange(request)):
            return call_next(request)
        upstream = Upstream(request, call_next)
        events = drive(exchange.flow(), upstream, self._clock, _observer(exchange))
        try:
            first = next(event for event in events if not isinstance(event, Discarded))
        except Unsupported:
            return self._ask_for_history(exchange, request) or call_next(request)
        except (Stopped, InputError) as error:
            return self._failure(upstream, error)
        if exchange.relay:
            return responses.reply(upstream, stream=responses.Body(exchange.relay, first, events))
        events.close()
        assert isinstance(first, Answer)
        return responses.answer(upstream, first)

    async def handle_async(self, request: APIRequest, call_next: Any) -> Any:
        if not (exchange := self._exchange(request)):
            return await call_next(request)
        upstream = AsyncUpstream(request, call_next)
        events = adrive(exchange.flow(), upstream, self._clock, _observer(exchange))
        try:
            while isinstance(first := await anext(events), Discarded):
                pass
        except Unsupported:
            return self._ask_for_history(exchange, request) or await call_next(request)
        except (Stopped, InputError) as error:
            return self._failure(upstream, error)
        if exchange.relay:
            return responses.reply(upstream, stream=responses.Body(exchange.relay, first, events))
        await events.aclose()
        assert isinstance(first, Answer)
        return responses.answer(upstream, first)

    def _ask_for_history(self, exchange: Exchange, request: APIRequest) -> Any:
        """None if the request can go to the API as it is. A thread cannot, since it may hold our `recall`."""
        if exchange.continues_thread:
            return responses.thread_not_found(request)
        self._setups.say_once(
            "A request went to the API unchanged and is not in the journal: it uses async tools, has no user "
            "message, or is malformed.",
            topic="unsupported",
        )
        return None

    def _failure(self, upstream: Upstream, error: Stopped | InputError) -> Any:
        if upstream.error:
            if len(self._given_up) >= _MOST_GIVEN_UP:
                self._given_up.clear()
            self._given_up[upstream.request.options.idempotency_key] = upstream.error
            raise upstream.error
        stopped = error if isinstance(error, Stopped) else Stopped("invalid_request", str(error))
        return responses.failure(upstream, stopped, self._clock.now())


def _observer(exchange: Exchange) -> Observer | None:
    return otel.observe("middleware", conversation=exchange.case_id, expected=(Unsupported,))


def _rules(name: str, keep: Sequence[str], pin: Sequence[str]) -> Tool:
    """The caller runs the tool; this holds only what to do with its results."""
    return Tool(name, "", {"type": "object"}, run=lambda arguments, call: None, keep=keep, pin=pin, validate=dict)
