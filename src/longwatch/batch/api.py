"""The calls that a job makes, under one retry policy. They yield to live sessions."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from longwatch.batch.refusals import never_sent
from longwatch.clock import Clock
from longwatch.errors import JobStopped
from longwatch.journal.cooldowns import read_cooldowns
from longwatch.journal.store import Store
from longwatch.model.faults import CALL_ERRORS, BrokenReply, Fault, classify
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


@contextmanager
def _whole_json() -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BrokenReply("The response broke off.") from error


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
        self.give_way()
        started, own_failures = self._clock.now(), 0
        for failures in itertools.count(1):
            try:
                with _whole_json():
                    return call()
            except CALL_ERRORS as error:
                fault = classify(error, self._clock.now())
                unheard = fault.reason == "rate_limited" or never_sent(error)
            own_failures += not unheard
            waited = self._clock.now() - started
            not_yet = may_be_new and fault.reason == "not_found" and waited < _NOT_YET_SECONDS
            if own_failures >= most_failures or not (not_yet or (fault.transient and waited < _PATIENCE_SECONDS)):
                break
            self.back_off(fault, failures)
            self.give_way()
        if unheard:  # it says nothing about this request, so it must not use up a document's attempts
            raise stopped(fault)
        raise Refused(fault)

    def create(self, body: bytes) -> str:
        """Never repeated here: a request that timed out may still have made a batch."""
        with _whole_json():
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
        path = f"{BATCHES}/{batch}/cancel"
        try:
            self.retried(lambda: self._client.post(path, cast_to=object, options={"max_retries": 0}), may_be_new=True)
        except Refused as refused:
            if refused.fault.reason != "invalid_request":  # as when it has just ended
                raise

    def results(self, batch: str, size: int) -> Iterator[dict[str, Any]]:
        """As plain data, since the SDK's typed objects would cost more than all our own work on an item."""
        from anthropic._decoders.jsonl import JSONLDecoder

        options = {"max_retries": 0, "headers": {"Accept": "application/binary"}}
        lines = self._client.get(
            f"{BATCHES}/{batch}/results", cast_to=JSONLDecoder[object], options=options, stream=True
        )
        try:
            count = 0
            for line in lines:
                count += 1
                yield line
            if count < size:  # taking the rest for lost would pay for it twice
                raise BrokenReply(f"The batch {batch} gave {count} of its {size} results.")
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
