"""Send queued items as batches and take in their results, without ever paying for one twice.

The API has no idempotency key and a batch shows no name. So the intent is stored first, and each `custom_id`
carries its key: a batch whose creation went unconfirmed is looked for, and known by its results.
"""

import itertools
import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from longwatch.batch.api import Api, Refused, stopped
from longwatch.batch.attempts import MOST_RESENDS, Attempts
from longwatch.batch.items import Item, Items, Submission, pages
from longwatch.clock import Clock
from longwatch.engine.catalog import Catalog
from longwatch.errors import InputError
from longwatch.journal.events import Spend
from longwatch.model.faults import CALL_ERRORS, BrokenReply, Fault, classify

MOST_REQUESTS = 100_000
MOST_BYTES = 100_000_000  # the API takes 256 MB, but a body is held in memory while it is sent
_APPEARS_SECONDS = 900  # how long a batch may take to be uploaded and listed
_CLOCK_SKEW_SECONDS = 3_600
_OF_THE_ACCOUNT = {"authentication_error", "permission_error", "billing_error", "not_found_error"}


@dataclass
class Submissions:
    items: Items
    attempts: Attempts
    api: Api
    catalog: Catalog
    clock: Clock
    most_requests: int = MOST_REQUESTS
    _not_ours: set[tuple[str, str]] = field(default_factory=set)
    _refusals: int = 0
    in_flight_done: int = 0  # finished inside batches that have yet to end

    def requests(self) -> Iterator[tuple[Item, bytes]]:
        for item in self.items.each("queued"):
            try:
                if item.resends >= MOST_RESENDS:
                    self.items.save(self.attempts.unanswered(item, "its batch had no result for it."))
                else:
                    yield item, self.attempts.request(item)
            except InputError as error:
                self.items.save(item._replace(state="unreadable", error=str(error)))

    def send(self) -> None:
        key, numbers, body = uuid.uuid4().hex[:16], list[int](), bytearray()
        for item, params in self.requests():
            if numbers and (len(numbers) >= self.most_requests or len(body) + len(params) > MOST_BYTES):
                if not self._create(key, numbers, body):
                    return
                key, numbers, body = uuid.uuid4().hex[:16], [], bytearray()
            body += b'%s{"custom_id":"%s-%d","params":%s}' % (
                b"," if numbers else b'{"requests":[',
                key.encode(),
                item.n,
                params,
            )
            numbers.append(item.n)
        if numbers:
            self._create(key, numbers, body)

    def _create(self, key: str, numbers: list[int], body: bytearray) -> bool:
        body += b"]}"
        self.api.give_way()
        self.items.submit(Submission(key, len(numbers), self.clock.now(), None), numbers)
        try:
            self.items.confirm(key, self.api.create(bytes(body)))
            self._refusals = 0
            return True
        except CALL_ERRORS as error:
            fault = classify(error, self.clock.now())
        if fault.status is not None and (fault.status == 529 or (fault.status < 500 and fault.status != 408)):
            self.items.close(key, count_resend=False)  # it was turned away, so there is no batch
        self._refusals += 1
        if not fault.transient or self._refusals > 30:
            raise stopped(fault)
        self.api.back_off(fault, self._refusals)
        return False

    def collect(self, cancel: bool) -> None:
        self.in_flight_done = 0
        for submission in self.items.open_submissions():
            if not (batch := submission.batch or self._look_for(submission)):
                continue
            try:
                status = self.api.status(batch)
            except Refused as refused:
                if refused.fault.reason == "not_found":  # as under another key; sending again could pay twice
                    raise stopped(refused.fault) from None
                raise
            if status["processing_status"] == "ended":
                self.api.retried(lambda: self._take(submission.key, batch), may_be_new=True)  # noqa: B023
                self.items.close(submission.key, count_resend=True)
                continue
            self.in_flight_done += submission.size - status["request_counts"]["processing"]
            if cancel and status["processing_status"] == "in_progress":
                self.api.cancel(batch)

    def _look_for(self, submission: Submission) -> str | None:
        """Any unclaimed batch of the right size and age could be it. Only its results can say, so we wait for them."""
        undecided = False
        for batch in itertools.takewhile(lambda batch: _may_follow(batch, submission), self.api.newest_first()):
            id = batch["id"]
            if sum(batch["request_counts"].values()) != submission.size or (submission.key, id) in self._not_ours:
                continue
            if self.items.is_claimed(id):
                continue
            if batch["processing_status"] != "ended":
                undecided = True
            elif self.api.retried(lambda: self._first_id(id)).startswith(submission.key):  # noqa: B023
                self.items.confirm(submission.key, id)
                return str(id)
            else:
                self._not_ours.add((submission.key, id))
        if not undecided and self.clock.now() - submission.created_at > _APPEARS_SECONDS:
            self.items.close(submission.key, count_resend=False)
        return None

    def _first_id(self, batch: str) -> str:
        return next((str(line.get("custom_id")) for line in self._results(batch)), "")

    def _results(self, batch: str) -> Iterator[dict[str, Any]]:
        try:
            yield from self.api.results(batch)
        except json.JSONDecodeError as error:
            raise BrokenReply("The batch's results broke off.") from error

    def _take(self, key: str, batch: str) -> None:
        """Safe to repeat: an item that has moved on is no longer this submission's."""
        blocked: Fault | None = None
        for page in pages(self._results(batch)):
            moved, spends = {}, []
            for line in page:
                own, _, n = str(line.get("custom_id")).partition("-")
                item = self.items.get(int(n)) if own == key and n.isdecimal() else None
                if not item or item.submission != key or item.n in moved:
                    continue
                result = line["result"]
                error = (result.get("error") or {}).get("error") or {}
                if result["type"] == "succeeded":
                    spends.append(self.priced(item, result["message"], 0.5))
                    moved[item.n] = self.attempts.answered(item, result["message"])
                elif result["type"] == "canceled" or error.get("type") in _OF_THE_ACCOUNT:
                    moved[item.n] = item._replace(state="queued", submission=None)
                    blocked = Fault(error["type"], str(error.get("message")), False) if error else blocked
                elif error.get("type") in ("invalid_request_error", "request_too_large"):
                    moved[item.n] = self.attempts.rejected(
                        item, f"The API refused it: {error.get('message')}", hopeless=True
                    )
                else:
                    moved[item.n] = self.attempts.unanswered(item, str(error.get("message") or result["type"]))
            with self.items.db.transaction():
                for item in moved.values():
                    self.items.save(item)
                self.items.charge("batch", spends)
        if blocked:  # no fault of the items', and sending them again would fail alike
            self.items.close(key, count_resend=False)
            raise stopped(blocked)

    def priced(self, item: Item, message: dict[str, Any], share: float) -> tuple[str, Spend]:
        spec = self.attempts.spec(item)
        spend = self.catalog.bill(spec, message)
        spend.usd = spend.usd and spend.usd * share
        return spec.id, spend


def _may_follow(batch: dict[str, Any], submission: Submission) -> bool:
    return datetime.fromisoformat(batch["created_at"]).timestamp() >= submission.created_at - _CLOCK_SKEW_SECONDS
