"""Send queued items as batches and take in their results, without ever paying for one twice.

The API has no idempotency key and a batch shows no name. So the intent is stored first, and each `custom_id`
carries its key: a batch whose creation went unconfirmed is looked for, and known by its results.
"""

import itertools
import logging
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from longwatch.batch.api import Api, Refused, stopped
from longwatch.batch.attempts import MOST_RESENDS, Attempts
from longwatch.batch.items import PAGE_ROWS, Item, Items, Submission
from longwatch.batch.refusals import fault_of, never_sent, stops_the_job
from longwatch.clock import Clock
from longwatch.engine.catalog import Catalog
from longwatch.errors import InputError
from longwatch.journal.events import Spend
from longwatch.journal.paging import pages
from longwatch.model.faults import CALL_ERRORS, Fault, classify
from longwatch.model.prices import list_prices
from longwatch.model.table import plain_id
from longwatch.text import clean

logger = logging.getLogger("longwatch")

MOST_REQUESTS = 100_000
MOST_BYTES = 100_000_000  # the API takes 256 MB, but a body is held in memory while it is sent
# How long a batch may take to be listed: a minute, and more for a large one.
_APPEARS_SECONDS, _ACCEPTED_A_SECOND = 60, 120
_HURRIED_SECONDS = 15
_KEPT_SECONDS = 29 * 86_400  # then the API drops a batch's results
_CLOCK_SKEW_SECONDS = 3_600


@dataclass
class Submissions:
    items: Items
    attempts: Attempts
    api: Api
    catalog: Catalog
    clock: Clock
    most_requests: int = MOST_REQUESTS
    _not_ours: set[tuple[str, str]] = field(default_factory=set)
    _missing_since: dict[str, float] = field(default_factory=dict)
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
                self.items.save(item._replace(state="unreadable", error=clean(str(error))))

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
            fault, unsent = classify(error, self.clock.now()), never_sent(error)
        if unsent or (fault.status and (fault.status == 529 or (fault.status < 500 and fault.status != 408))):
            self.items.close(key, count_resend=False)  # it was turned away, so there is no batch
        self._refusals += 1
        if not fault.transient or self._refusals > 30:
            raise stopped(fault)
        self.api.back_off(fault, self._refusals)
        return False

    def collect(self, cancel: bool) -> None:
        """`cancel`: the deadline is near, so what is unfinished must come back to the queue."""
        self.in_flight_done = 0
        for submission in self.items.open_submissions():
            try:
                if batch := submission.batch or self._look_for(submission, hurry=cancel):
                    self._poll(submission, batch, cancel)
            except Refused as refused:
                # A younger batch is only out of sight, as under another key, and sending it again would pay twice.
                if refused.fault.reason != "not_found" or self.clock.now() - submission.created_at < _KEPT_SECONDS:
                    raise
                self.items.close(submission.key, count_resend=True)

    def _poll(self, submission: Submission, batch: str, cancel: bool) -> None:
        status = self.api.status(batch)
        if status["processing_status"] != "ended":
            self.in_flight_done += submission.size - status["request_counts"]["processing"]
            if cancel and status["processing_status"] == "in_progress":
                self.api.cancel(batch)
            return
        blocked = self.api.retried(lambda: self._take(submission, batch), may_be_new=True)
        self.items.close(submission.key, count_resend=not blocked)
        if status["request_counts"]["canceled"] and not cancel:  # someone wanted it stopped
            blocked = Fault("canceled", f"The batch {batch} was canceled.", False)
        if blocked:
            raise stopped(blocked)

    def _look_for(self, submission: Submission, hurry: bool) -> str | None:
        """Any unclaimed batch of the right size and age could be it. Only its results can say, so we wait for them."""
        undecided = []
        # From our first look, since the upload may have gone on for long after the intent was stored.
        waited = self.clock.now() - self._missing_since.setdefault(submission.key, self.clock.now())
        for batch in itertools.takewhile(lambda batch: _may_follow(batch, submission), self.api.newest_first()):
            id = batch["id"]
            if sum(batch["request_counts"].values()) != submission.size or (submission.key, id) in self._not_ours:
                continue
            if self.items.is_claimed(id):
                continue
            if batch["processing_status"] != "ended":
                undecided.append(id)
            elif self._first_id(id).startswith(submission.key):
                self.items.confirm(submission.key, id)
                return str(id)
            else:
                self._not_ours.add((submission.key, id))
        if hurry and waited >= _HURRIED_SECONDS:
            for id in undecided:  # it may be another program's, so it is not ours to cancel
                logger.warning("Going live for the deadline. If the batch %s is this job's, it is billed too.", id)
            self.items.close(submission.key, count_resend=False)
        elif not undecided and waited >= _APPEARS_SECONDS + submission.size / _ACCEPTED_A_SECOND:
            self.items.close(submission.key, count_resend=False)
        return None

    def _first_id(self, batch: str) -> str:
        return str(self.api.retried(lambda: next(self.api.results(batch, 1)), may_be_new=True).get("custom_id"))

    def _take(self, submission: Submission, batch: str) -> Fault | None:
        """Safe to repeat: an item that has moved on is no longer this submission's. Returns what stops the job."""
        blocked = None
        for page in pages(self.api.results(batch, submission.size), PAGE_ROWS):
            moved, spends = {}, []
            for line in page:
                key, _, n = str(line.get("custom_id")).partition("-")
                item = self.items.get(int(n)) if key == submission.key and n.isdecimal() else None
                if not item or item.submission != key or item.n in moved:
                    continue
                result = line["result"]
                if result["type"] == "succeeded":
                    spends.append(self.priced(item, result["message"], 0.5))
                    moved[item.n] = self.attempts.answered(item, result["message"])
                elif result["type"] == "canceled":
                    moved[item.n] = item._replace(state="queued", submission=None)
                elif result["type"] != "errored":
                    moved[item.n] = self.attempts.unanswered(item, result["type"])
                elif stops_the_job(fault := fault_of(result.get("error"))):
                    blocked = fault
                else:
                    moved[item.n] = self.attempts.failed(item, fault)
            with self.items.db.transaction(lock=f"job {self.items.job}"):
                for item in moved.values():
                    self.items.save(item)
                self.items.charge("batch", spends)
        return blocked

    def priced(self, item: Item, message: dict[str, Any], share: float) -> tuple[str, Spend]:
        spec, answered = self.attempts.spec(item), str(message.get("model"))
        if plain_id(answered) != plain_id(spec.id) and all(list_prices(plain_id(id)) for id in (answered, spec.id)):
            spec = replace(spec, id=answered)  # an earlier run sent it, with other models
        spend = self.catalog.bill(spec, message)
        spend.usd = spend.usd and spend.usd * share
        return spec.id, spend


def _may_follow(batch: dict[str, Any], submission: Submission) -> bool:
    return datetime.fromisoformat(batch["created_at"]).timestamp() >= submission.created_at - _CLOCK_SKEW_SECONDS
