"""Answers requests: checks each one, asks the script, and keeps the cache, the bill and the records."""

import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args
from urllib.parse import parse_qsl, unquote

from .batches import PATH as BATCHES_PATH
from .batches import Batch, Batches
from .billing import CLASSES, price
from .cache import Cache, Lookup
from .clock import FakeClock
from .codec import Json
from .compaction import threshold
from .delivery import Response, deliver, plain, refusal
from .errors import Invalid
from .generation import Output, generate, message_of, remember
from .memory import Memory
from .models import Models, describe
from .parsing import Parser
from .prompt import Prompt, read_prompt
from .request import Request
from .routes import Call, open_body, route
from .script import Endpoint, Fault, Reply, Responder, Turn, as_reply
from .summaries import stand_in
from .threads import Threads
from .tokens import Tokenizer

_EXHAUSTED = Fault.status(400, message="The simulator's script is exhausted.", headers={"x-should-retry": "false"})
_NO_USAGE: Json = {
    **dict.fromkeys(("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"), 0),
    "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
}


class _Failed(Exception):
    """A fault struck before any reply began."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Api:
    def __init__(
        self,
        script: Iterable[Turn] | Responder | None = None,
        *,
        clock: FakeClock | None = None,
        models: Mapping[str, Mapping[str, Any]] | None = None,
        summarize: Responder | None = None,
        thinking: bool = False,
        cache_expires: bool = True,
        keep_requests: bool = True,
        bytes_per_token: float = 3.5,
        trust_signatures: bool = False,
        batch_seconds: float = 0,
    ) -> None:
        self.script = script
        self.clock = clock
        self.summarize = summarize
        self.thinking = thinking
        self.batch_seconds = batch_seconds
        self.requests: list[Request] = []
        self.attempts: list[Request] = []
        self.rejected: list[Request] = []
        self.counts: list[Request] = []
        self.billed = dict.fromkeys(CLASSES, 0)
        self.cost_usd = 0.0
        self._keep_requests = keep_requests
        self._bytes_per_token = bytes_per_token
        self._models = Models(models or {})
        self._parsers: dict[int, Parser] = {}
        self._cache = Cache(expires=cache_expires)
        self._memory = Memory(trust_signatures)
        self._threads = Threads()
        self._batches = Batches(self._answer_batched, lambda endpoint: self._take_fault(endpoint, ""))
        self._injected: list[tuple[Endpoint, str | None, Fault]] = []
        self._outages: dict[str, Fault] = {}
        self._serials = itertools.count(1)
        self._crashes: list[BaseException] = []
        self._closing = threading.Event()
        # Never held while a script runs: scripts may block, or call back into the simulator.
        self._lock = threading.Lock()

    @property
    def script(self) -> list[Turn] | Responder:
        """The turns not yet played, or the function that plays them all."""
        return list(self._turns) if self._responder is None else self._responder

    @script.setter
    def script(self, script: Iterable[Turn] | Responder | None) -> None:
        if isinstance(script, str | Reply | Fault):
            raise TypeError("A script is a list of turns or a function. Put a single turn in a list.")
        self._responder: Responder | None = script if callable(script) else None
        self._turns: deque[Turn] = deque(() if script is None or callable(script) else script)

    @property
    def batches(self) -> list[Batch]:
        """Every message batch that was made, oldest first."""
        return list(self._batches.made)

    def add(self, *turns: Turn) -> None:
        """Append turns. If the script is a function, they are played before it is asked again."""
        self._turns.extend(turns)

    def inject(self, *faults: Fault, model: str | None = None, endpoint: Endpoint = "messages") -> None:
        """Fail the next valid requests to an endpoint, one fault each, without consuming the script."""
        if endpoint not in get_args(Endpoint):
            raise ValueError(f"endpoint must be one of {', '.join(get_args(Endpoint))}, not {endpoint!r}.")
        with self._lock:
            self._injected += [(endpoint, model and self._models.canonical(model), fault) for fault in faults]

    def outage(self, model: str, fault: Fault | None = None) -> None:
        """Fail every turn and summary on a model until `restore`."""
        self._outages[self._models.canonical(model)] = fault or Fault.overloaded()

    def restore(self, model: str) -> None:
        self._outages.pop(self._models.canonical(model), None)

    def _now(self) -> float:
        return self.clock.now() if self.clock else time.time()

    def _record(self, log: list[Request], request: Request) -> None:
        with self._lock:
            if not self._keep_requests:
                log.clear()
            log.append(request)

    def _answer(self, method: str, target: str, headers: dict[str, str], raw: bytes) -> Response:
        return self._guard(lambda: self._dispatch(method, target, headers, raw))

    def _dispatch(self, method: str, target: str, headers: dict[str, str], raw: bytes) -> Response:
        path, _, query = target.partition("?")
        if method == "GET" and path.startswith("/v1/models/"):
            return self._describe(unquote(path.removeprefix("/v1/models/")))
        if method == "POST" and path == BATCHES_PATH:
            return self._batches.create(headers, raw, self._now(), self.batch_seconds)
        if path == BATCHES_PATH or path.startswith(BATCHES_PATH + "/"):
            return self._batches.serve(method, path, dict(parse_qsl(query)), headers, self._now())
        if method != "POST" or (call := route(path, headers, raw)) is None:
            raise Invalid(f"The simulator does not serve {method} {path}", status=404)
        return self._answer_call(call)

    def _answer_call(self, call: Call) -> Response:
        now = self._now()
        prompt = self._admit(call, now)
        return self._count(prompt, now) if call.counting else self._generate(prompt, now)

    def _answer_batched(self, call: Call) -> Json:
        response = self._guard(lambda: self._answer_call(call))
        body = json.loads(response.data)
        if response.status == 200:
            return {"type": "succeeded", "message": body}
        return {"type": "errored", "error": body}

    def _guard(self, answer: Callable[[], Response]) -> Response:
        try:
            return answer()
        except Invalid as error:
            return refusal(error)
        except _Failed as failure:
            return plain({}, failure.fault)
        except BaseException as error:  # Includes pytest's failures, which are not Exceptions.
            self._crashes.append(error)
            return refusal(Invalid(f"The simulator's script raised {error!r}"))

    def _admit(self, call: Call, now: float) -> Prompt:
        try:
            try:
                open_body(call)
                model = self._models.find(call.model, cloud=call.platform != "anthropic")
                with self._lock:
                    self._threads.expand(call, now)
                    if (cap := model.max_image_tokens) not in self._parsers:
                        self._parsers[cap] = Parser(Tokenizer(self._bytes_per_token, cap))
                    return read_prompt(call, model, self._parsers[cap], self._memory, now)
            except (AttributeError, KeyError, TypeError) as error:  # Only the common fields have their own type checks.
                raise Invalid(f"A field is missing or has the wrong type: {error!r}") from error
        except Invalid as error:
            request = Request(call, now)
            request.error = error.message
            self.rejected.append(request)
            self._record(self.counts if call.counting else self.attempts, request)
            raise

    def _take_fault(self, endpoint: Endpoint, model: str) -> Fault | None:
        with self._lock:
            for place, (wanted, only, fault) in enumerate(self._injected):
                if wanted == endpoint and only in (None, model):
                    del self._injected[place]
                    return fault
        return None

    def _describe(self, name: str) -> Response:
        if fault := self._take_fault("models", self._models.canonical(name)):
            return plain(describe(self._models.find(name)) if fault.reply else {}, fault)
        return plain(describe(self._models.find(name)))

    def _count(self, prompt: Prompt, now: float) -> Response:
        self._record(self.counts, Request(prompt.call, now, prompt))
        body: Json = {"inputTokens" if prompt.call.platform == "bedrock" else "input_tokens": prompt.tokens}
        if "context_management" in prompt.call.parameters:
            body["context_management"] = {"original_input_tokens": prompt.unedited_tokens}
        return plain(body, self._take_fault("count_tokens", prompt.model.answers_as))

    def _ask(self, request: Request, prompt: Prompt) -> tuple[Reply, Fault | None]:
        """Return the reply to a request, and the fault that will break it on the way, if any."""
        self._record(self.attempts, request)
        model, summary = prompt.model.answers_as, request.kind == "summary"
        turn: Turn | None = self._outages.get(model) or self._take_fault("summary" if summary else "messages", model)
        if turn is None and prompt.call.parameters["max_tokens"] == 0:
            turn = Reply([], "max_tokens")  # It only warms the cache.
        if turn is None and summary:
            turn = self.summarize or stand_in
        if turn is None:
            with self._lock:
                turn = self._turns.popleft() if self._turns else self._responder or _EXHAUSTED
        result = turn(request) if callable(turn) else turn
        if isinstance(result, Fault):
            request.error = result.message or result.kind
            if request.batch_id and result.kind != "status":  # A batched request has no connection to break.
                raise _Failed(Fault.status(500, result.type or None))
            if result.reply is None:
                raise _Failed(result)
            return result.reply, result
        if not isinstance(result, Reply | str):
            raise TypeError(f"A turn must give a Reply, a Fault or a str, not {result!r}.")
        self._record(self.requests, request)
        return as_reply(result), None

    def _begin(self, request: Request, prompt: Prompt) -> tuple[Reply, Fault | None, Lookup]:
        # Look up first and store last, so that requests in flight together all miss.
        with self._lock:
            lookup = self._cache.look_up(prompt, request.at)
        reply, fault = self._ask(request, prompt)
        delay = 0 if request.batch_id else reply.delay_seconds
        if delay and self.clock:
            self.clock.advance(delay)
        elif delay:
            self._closing.wait(delay)
        with self._lock:
            self._cache.store(lookup)
        return reply, fault, lookup

    def _bill(self, request: Request, prompt: Prompt, usage: Json) -> None:
        request.usage = usage
        request.billed, request.cost_usd = price(usage, prompt.model)
        if request.batch_id:
            request.cost_usd /= 2
        with self._lock:
            self.cost_usd += request.cost_usd
            for name, count in request.billed.items():
                self.billed[name] += count

    def _generate(self, prompt: Prompt, now: float) -> Response:
        call = prompt.call
        on_demand, edit = "compaction" in call.parameters, threshold(call)
        lead: list[Json] = []
        iterations: list[Json] = []
        broken: Fault | None = None
        if on_demand or (edit and prompt.tokens > (edit.get("trigger") or {}).get("value", 150_000)):
            request = Request(call, now, prompt, "summary")
            reply, broken, lookup = self._begin(request, prompt)
            if reply.body is not None:
                return self._play_recording(request, prompt, reply, broken)
            # The summary is not added to the prompt, so only max_tokens limits it.
            roomy = replace(prompt, model=replace(prompt.model, window=2 * prompt.model.window))
            written = generate(roomy, reply, serial=0)
            used = {**lookup.usage, "output_tokens": written.tokens, **(reply.usage or {})}
            iterations.append({"type": "compaction", **used})
            usage = {**_NO_USAGE, "iterations": list(iterations)}
            self._bill(request, prompt, usage)
            block = {"type": "compaction", "content": _summary_text(written)}
            if on_demand:
                return self._respond(prompt, reply, self._signed(prompt, block, written), usage, broken)
            if block["content"] is not None:
                if edit and edit.get("pause_after_compaction"):
                    return self._respond(prompt, reply, Output([block], "compaction", 0), usage, broken)
                prompt = prompt.compacted(block)
            lead.append(block)

        request = Request(call, now, prompt, "turn" if lead else None)
        reply, fault, lookup = self._begin(request, prompt)
        if reply.body is not None:
            return self._play_recording(request, prompt, reply, fault)
        disabled = call.parameters.get("thinking", {}).get("type") == "disabled"
        think = self.thinking and not disabled
        output = generate(prompt, reply, serial=next(self._serials), think=think, lead=lead)
        usage = {**lookup.usage, "output_tokens": output.tokens, **(reply.usage or {})}
        self._bill(request, prompt, usage)
        if edit:
            usage = {"iterations": [*iterations, {"type": "message", **usage}], **usage}
        return self._respond(prompt, reply, output, usage, fault or broken)

    def _signed(self, prompt: Prompt, block: Json, written: Output) -> Output:
        if block["content"] is None:
            reason = "end_turn" if written.stop_reason == "compaction" else written.stop_reason
            return Output([], reason, 0, written.stop_details)
        return Output([prompt.thread.seal(block, prompt.model, next(self._serials))], "compaction", 0)

    def _play_recording(self, request: Request, prompt: Prompt, reply: Reply, fault: Fault | None) -> Response:
        message = reply.body or {}
        self._bill(request, prompt, message.get("usage") or {})
        with self._lock:
            remember(self._memory, prompt, message, request.at)
        return deliver(prompt.call, message, fault, None, reply.sse)

    def _respond(self, prompt: Prompt, reply: Reply, output: Output, usage: Json, fault: Fault | None) -> Response:
        message = message_of(prompt, reply, output, usage)
        with self._lock:
            if "diagnostics" in prompt.call.parameters:
                message["diagnostics"] = self._cache.diagnose(prompt, message["id"])
            remember(self._memory, prompt, message, self._now())
            self._threads.hold(prompt.call, message, self._now())
        return deliver(prompt.call, message, fault, output.cut_input, None)


def _summary_text(written: Output) -> str | None:
    """Return None when the summary failed."""
    text = "".join(block["text"] for block in written.content if block.get("type") == "text")
    return text if text.strip() and written.stop_reason in ("end_turn", "compaction") else None
