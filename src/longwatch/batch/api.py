"""The calls that a job makes, under one retry policy. They yield to live sessions."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from longwatch.clock import Clock
from longwatch.errors import JobStopped
from longwatch.journal.cooldowns import read_cooldowns
from longwatch.journal.store import Store
from longwatch.model.faults import CALL_ERRORS, Fault, classify
from longwatch.model.stream import Accumulator
from longwatch.model.transport import MESSAGES, Client, Http, perform, platform_of

T = TypeVar("T")

BATCHES = "/v1/messages/batches"
_PATIENCE_SECONDS = 1_800  # nobody is waiting for an overnight job, so it outlasts an outage that a chat would not
_HEAD_START_SECONDS = 5.0  # for live sessions, once a rate limit has lifted
_NOT_YET_SECONDS = 300  # a new batch can be briefly unknown


class Refused(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


class Api:
    def __init__(self, client: Client, store: Store, clock: Clock) -> None:
        self._client, self._store, self._clock = client, store, clock
        self._endpoint = platform_of(client).endpoint
        self._own_wait_until = 0.0

    def give_way(self) -> None:
        """Sessions' cooldowns hold a job back, but a job's never hold them."""
        while True:
            theirs = [
                c.wait_until
                for key in (self._endpoint, "middleware")
                for c in read_cooldowns(self._store, key).values()
                if c.reason == "rate_limited"
            ]
            wait = max([self._own_wait_until, *(until + _HEAD_START_SECONDS for until in theirs)]) - self._clock.now()
            if wait <= 0:
                return
            self._clock.sleep(min(wait, 60))

    def back_off(self, fault: Fault, failures: int) -> None:
        wait = max(
            fault.retry_after + _HEAD_START_SECONDS * bool(fault.retry_after), min(60.0, 2.0 ** min(failures, 6))
        )
        self._own_wait_until = max(self._own_wait_until, self._clock.now() + wait)

    def retried(self, call: Callable[[], T], may_be_new: bool = False, most_failures: int = 10_000) -> T:
        """For calls that are safe to repeat. Raises Refused."""
        started = self._clock.now()
        for failures in range(1, most_failures + 1):
            self.give_way()
            try:
                return call()
            except CALL_ERRORS as error:
                fault = classify(error, self._clock.now())
            waited = self._clock.now() - started
            not_yet = may_be_new and fault.reason == "not_found" and waited < _NOT_YET_SECONDS
            if not (not_yet or (fault.transient and waited < _PATIENCE_SECONDS)):
                break
            self.back_off(fault, failures)
        raise Refused(fault)

    def create(self, body: bytes) -> str:
        """Never repeated here: a request that timed out may still have made a batch."""
        self.give_way()
        return str(self._client.post(BATCHES, cast_to=object, content=body, options={"max_retries": 0})["id"])

    def _get(self, path: str, **options: Any) -> Any:
        return self._client.get(path, cast_to=object, options={"max_retries": 0, **options})

    def status(self, batch: str) -> dict[str, Any]:
        return dict(self.retried(lambda: self._get(f"{BATCHES}/{batch}"), may_be_new=True))

    def newest_first(self) -> Iterator[dict[str, Any]]:
        params: dict[str, Any] = {"limit": 100}
        while True:
            page = self.retried(lambda: self._get(BATCHES, params=params))
            yield from page["data"]
            if not page.get("has_more"):
                return
            params["after_id"] = page["last_id"]

    def cancel(self, batch: str) -> None:
        self.retried(lambda: self._client.post(f"{BATCHES}/{batch}/cancel", cast_to=object, options={"max_retries": 0}))

    def results(self, batch: str) -> Iterator[dict[str, Any]]:
        """As plain data, since the SDK's typed objects would cost more than all our own work on an item."""
        from anthropic._decoders.jsonl import JSONLDecoder

        options = {"max_retries": 0, "headers": {"Accept": "application/binary"}}
        lines = self._client.get(
            f"{BATCHES}/{batch}/results", cast_to=JSONLDecoder[object], options=options, stream=True
        )
        try:
            yield from lines
        finally:
            lines.close()

    def live(self, body: bytes, stall_seconds: float = 90.0) -> dict[str, Any]:
        def call() -> dict[str, Any]:
            http = Http(MESSAGES, b'{"stream":true,' + body[1:], stream=Accumulator(), silence_seconds=stall_seconds)
            for _ in perform(self._client, http):
                pass
            return dict(http.result)

        return self.retried(call, most_failures=4)


def stopped(fault: Fault) -> JobStopped:
    return JobStopped(f"The job stopped ({fault.reason}): {fault.message} Nothing is lost; run it again to go on.")
