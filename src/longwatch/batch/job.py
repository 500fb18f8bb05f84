"""An extraction job. Its name finds it again, so running it again after any stop goes on from where it was."""

import contextlib
import datetime
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anthropic

from longwatch.batch import results
from longwatch.batch.api import Api, Refused, stopped
from longwatch.batch.attempts import Attempts
from longwatch.batch.form import Form, Rule
from longwatch.batch.inputs import Document, read_documents
from longwatch.batch.items import Item, Items
from longwatch.batch.refusals import stops_the_job
from longwatch.batch.results import Cost, Extracted, JobReport
from longwatch.batch.review import Scorer, queue_job
from longwatch.batch.submissions import MOST_REQUESTS, Submissions
from longwatch.clock import Clock, SystemClock
from longwatch.engine.catalog import Catalog
from longwatch.engine.drivers import drive
from longwatch.engine.effects import Flow, Show
from longwatch.errors import ConfigError, JobStopped
from longwatch.journal.ledger import digest
from longwatch.journal.reviews import Queued
from longwatch.journal.store import Store, check_session_id
from longwatch.model.table import Model, Spec, as_models
from longwatch.model.transport import Client, is_async, platform_of
from longwatch.text import to_json

Progress = Callable[[int, int], object]
"""Gets how many inputs are finished, and how many there are."""

_CANCEL_SECONDS = 600  # a cancelled batch first finishes the requests that it has begun
_USUAL_BATCH_SECONDS = 3_600
_YEAR_SECONDS = 365 * 86_400


class Extraction:
    """See docs/batches.md for every argument."""

    def __init__(
        self,
        name: str,
        schema: Any,
        *,
        model: str | Model,
        instructions: str = "",
        rules: Sequence[Rule] = (),
        fallback: Sequence[str | Model] = (),
        retries: int = 2,
        max_tokens: int = 8_000,
        batch_size: int = MOST_REQUESTS,
        poll_seconds: float = 30.0,
        live_workers: int = 8,
        live_seconds: float = 20.0,
        client: Client = None,
        store: str | os.PathLike[str] | Store | None = None,
        clock: Clock | None = None,
    ) -> None:
        if min(max_tokens, batch_size, poll_seconds, live_workers, live_seconds) <= 0 or not 0 <= retries <= 10:
            raise ConfigError("A job's sizes and times must be above zero, and its retries from 0 to 10.")
        self._client = client or anthropic.Anthropic()
        if is_async(self._client):
            raise ConfigError("A job needs a sync client. In async code, run it with asyncio.to_thread.")
        self.name, self.clock = check_session_id(name), clock or SystemClock()
        self.store = store if isinstance(store, Store) else Store(store)
        self._form, self._items = Form(schema, rules), Items(self.store, self.name)
        self._catalog = Catalog([*as_models(model), *as_models(fallback)], platform_of(self._client))
        self._instructions, self._retries, self._max_tokens = instructions, retries, max_tokens
        self._batch_size, self._poll_seconds = min(batch_size, MOST_REQUESTS), poll_seconds
        self._live_workers, self._live_seconds = live_workers, live_seconds

    def run(
        self,
        inputs: str | os.PathLike[str] | Iterable[Document] = (),
        *,
        deadline: datetime.datetime | float | None = None,
        progress: Progress | None = None,
    ) -> JobReport:
        """Returns when every input is valid, in review or unreadable. Raises JobStopped if the API will not go on."""
        due = self.due(deadline)
        with self._items.alone():
            self._add(inputs)
            for seconds, _ in self._pauses(due, progress or (lambda done, total: None)):
                self.clock.sleep(seconds)
        return self.report(missed_deadline=due is not None and self.clock.now() > due)

    def due(self, deadline: datetime.datetime | float | None) -> float | None:
        due = deadline.timestamp() if isinstance(deadline, datetime.datetime) else deadline
        if due is not None and not (isinstance(due, int | float) and due > self.clock.now() - _YEAR_SECONDS):
            raise ConfigError(f"A deadline is a datetime or a Unix time, not a duration: {deadline!r}.")
        return due

    def try_add(self, inputs: str | os.PathLike[str] | Iterable[Document]) -> bool:
        """Store inputs for `advance`. False, with none of them read, while someone else is running the job."""
        with self._unless_running() as is_ours:
            if is_ours:
                self._add(inputs)
            return is_ours

    def advance(self, due: float | None, live: bool) -> tuple[float, bool] | None:
        """`run` up to its next pause. Returns the seconds to wait and the next call's `live`, or None when done."""
        with self._unless_running() as is_ours:
            if not is_ours:
                return min(self._poll_seconds, 5.0), live
            self._add(())
            return next(self._pauses(due, lambda done, total: None, live), None)

    @contextlib.contextmanager
    def _unless_running(self) -> Iterator[bool]:
        with contextlib.ExitStack() as stack:
            is_ours = False
            with contextlib.suppress(JobStopped):
                stack.enter_context(self._items.alone())
                is_ours = True
            yield is_ours

    def _add(self, inputs: str | os.PathLike[str] | Iterable[Document]) -> None:
        self._items.open(digest(self._form.schema, self._instructions), to_json(self._form.schema))
        self._items.add(read_documents(inputs))

    def _pauses(self, due: float | None, progress: Progress, live: bool = False) -> Iterator[tuple[float, bool]]:
        try:
            yield from self._work(due, progress, live)
        except Refused as refused:
            raise stopped(refused.fault) from None

    def _specs(self) -> list[Spec]:
        def flow() -> Flow[None]:
            for model in self._catalog.models:
                yield Show((yield from self._catalog.spec(model)))

        return [spec for spec in drive(flow(), self._client, self.clock) if isinstance(spec, Spec)]

    def _work(self, deadline: float | None, progress: Progress, live: bool) -> Iterator[tuple[float, bool]]:
        items, api = self._items, Api(self._client, self.store, self.clock)
        attempts = Attempts(self._form, self._specs(), self._instructions, self._retries, self._max_tokens)
        batches = Submissions(items, attempts, api, self._catalog, self.clock, self._batch_size)
        live = live or not self._catalog.platform.models_api  # such a cloud has no Message Batches either
        while True:
            counts = items.counts()
            left, total = counts.get("queued", 0) + counts.get("submitted", 0), sum(counts.values())
            progress(min(total, total - left + batches.in_flight_done), total)
            if not left:
                return
            live = live or (deadline is not None and self._must_go_live(left, deadline - self.clock.now()))
            if counts.get("queued") and live:
                batches.collect(cancel=True)
                self._call_live(batches, lambda done: progress(min(total, total - left + done), total))  # noqa: B023
                continue
            if counts.get("queued"):
                batches.send()
            batches.collect(cancel=live)
            if items.open_submissions():
                yield min(self._poll_seconds, 5.0) if live else self._poll_seconds, live

    def _must_go_live(self, left: int, seconds: float) -> bool:
        needed = self._live_seconds * -(-left // self._live_workers)
        if needed > max(seconds, _USUAL_BATCH_SECONDS):  # live calls would be late too, at twice the price
            return False
        # Twice the time that the rest should take, since some will need another attempt.
        return 2 * needed + _CANCEL_SECONDS + self._poll_seconds >= seconds

    def _call_live(self, batches: Submissions, progress: Callable[[int], object]) -> None:
        attempts = batches.attempts

        def call(item: Item, body: bytes) -> None:
            try:
                message = batches.api.live(body)
            except Refused as refused:
                if stops_the_job(refused.fault):
                    raise
                self._items.save(attempts.failed(item, refused.fault))
                return
            moved = attempts.answered(item, message)
            with self.store.db.transaction(lock=f"job {self.name}"):
                self._items.save(moved)
                self._items.charge("live", [batches.priced(item, message, 1.0)])

        with ThreadPoolExecutor(self._live_workers) as pool:
            running: deque[Any] = deque()
            for done, (item, body) in enumerate(batches.requests()):
                running.append(pool.submit(call, item, body))
                if len(running) > 2 * self._live_workers:
                    running.popleft().result()
                    progress(done - len(running) + 1)
            for future in running:
                future.result()

    def report(self, missed_deadline: bool = False) -> JobReport:
        costs = [Cost(model, route, calls, spend) for (model, route), (calls, spend) in self._items.costs().items()]
        return JobReport(self._items.counts(), costs, missed_deadline)

    def results(self) -> Iterator[Extracted]:
        """One for each input, in their order, with reviewers' corrections."""
        return results.reviewed(self._items)

    def write(self, path: str | os.PathLike[str], *, by_field: bool = False) -> None:
        """A .jsonl or .csv file with a line for each input or, `by_field`, the CSV that `longwatch route` reads."""
        results.write(self._items, path, by_field)

    def queue_review(self, calibration: Scorer | None = None, *, sample_size: int = 100, seed: int = 0) -> Queued:
        """Queue the fields that the calibration does not approve, and a sample of the rest. Without one, all."""
        return queue_job(self.store, self.name, calibration, sample_size, seed)

    def erase(self) -> None:
        """Its queued fields and their verdicts too."""
        self._items.erase()
