"""Message Batches: their limits, their lifetime, and their results."""

import random
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from .codec import Json, encode
from .delivery import Response, broken, plain
from .errors import Invalid
from .generation import new_id
from .parsing import decode
from .routes import Call, check_key
from .script import Endpoint, Fault

PATH = "/v1/messages/batches"
MAX_REQUESTS = 100_000
MAX_BYTES = 256_000_000
LIFETIME = 24 * 3600
RESULTS_LIFETIME = 29 * LIFETIME

_CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_OUTCOMES = ("succeeded", "errored", "canceled", "expired")


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    custom_id: str
    params: msgspec.Raw


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    requests: list[_Entry]


@dataclass
class Batch:
    id: str
    custom_ids: list[str] = field(repr=False)
    bytes_sent: int
    created_at: float
    seconds: float
    waiting: list[Call] = field(repr=False)
    canceled_at: float | None = None
    ended_at: float | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_OUTCOMES, 0))
    results: bytes = field(default=b"", repr=False)

    def describe(self, host: str) -> Json:
        ended = self.ended_at is not None
        unfinished = "in_progress" if self.canceled_at is None else "canceling"
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else unfinished,
            "request_counts": {"processing": 0 if ended else len(self.custom_ids), **self.counts},
            "created_at": _timestamp(self.created_at),
            "expires_at": _timestamp(self.created_at + LIFETIME),
            "cancel_initiated_at": _timestamp(self.canceled_at),
            "ended_at": _timestamp(self.ended_at),
            "archived_at": None,
            "results_url": f"http://{host}{PATH}/{self.id}/results" if ended else None,
        }


class Batches:
    """Nothing runs in the background: a batch whose time has come is answered at the next request about batches."""

    def __init__(self, answer: Callable[[Call], Json], take_fault: Callable[[Endpoint], Fault | None]) -> None:
        self.made: list[Batch] = []
        self._answer = answer
        self._fault = take_fault
        self._lock = threading.Lock()

    def create(self, headers: dict[str, str], raw: bytes, now: float, seconds: float) -> Response:
        check_key(headers)
        entries = _read(raw)
        fault = self._fault("batch_create")
        if fault is None or fault.reply:
            name = new_id("msgbatch")
            calls = [Call(bytes(e.params), headers, batch_id=name, custom_id=e.custom_id) for e in entries]
            batch = Batch(name, [entry.custom_id for entry in entries], len(raw), now, seconds, calls)
            self.made.append(batch)
            described = batch.describe(headers["host"])
            self._settle(now)
            return plain(described, fault)
        return plain({}, fault)

    def serve(self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str], now: float) -> Response:
        """Answer every request but a creation."""
        check_key(headers)
        self._settle(now)
        host = headers["host"]
        match method, path.removeprefix(PATH).split("/")[1:]:
            case "GET", []:
                return plain(self._page(query, host), self._fault("batch_list"))
            case "GET", [name]:
                return plain(self._find(name).describe(host), self._fault("batch_retrieve"))
            case "GET", [name, "results"]:
                return self._results(self._find(name), now)
            case "POST", [name, "cancel"]:
                batch, fault = self._find(name), self._fault("batch_cancel")
                if batch.waiting and (fault is None or fault.reply):
                    batch.canceled_at = now
                return plain(batch.describe(host), fault)
        raise Invalid(f"The simulator does not serve {method} {path}", status=404)

    def _find(self, name: str) -> Batch:
        for batch in self.made:
            if batch.id == name:
                return batch
        raise Invalid(f"No message batch has the id {name}", status=404)

    def _page(self, query: Mapping[str, str], host: str) -> Json:
        limit = query.get("limit", "20")
        if not limit.isdecimal() or not 1 <= int(limit) <= 1000:
            raise Invalid("limit: Input should be between 1 and 1000")
        found = self.made[::-1]
        if "before_id" in query:
            found = found[: found.index(self._find(query["before_id"]))]
            page = found[-int(limit) :]
        else:
            found = found[found.index(self._find(query["after_id"])) + 1 :] if "after_id" in query else found
            page = found[: int(limit)]
        return {
            "data": [batch.describe(host) for batch in page],
            "has_more": len(found) > len(page),
            "first_id": page[0].id if page else None,
            "last_id": page[-1].id if page else None,
        }

    def _results(self, batch: Batch, now: float) -> Response:
        if batch.ended_at is None:
            raise Invalid(f"Message batch {batch.id} has not ended")
        if now >= batch.created_at + RESULTS_LIFETIME:
            raise Invalid(f"The results of message batch {batch.id} are no longer available", status=404)
        whole = Response(200, {"content-type": "application/x-jsonl", "request-id": new_id("req")}, [batch.results])
        return broken(whole, self._fault("batch_results"))

    def _settle(self, now: float) -> None:
        for batch in list(self.made):
            end = batch.created_at + min(batch.seconds, LIFETIME) if batch.canceled_at is None else batch.canceled_at
            with self._lock:  # Released before the script runs, which may block.
                if now < end or not batch.waiting:
                    continue
                calls, batch.waiting = batch.waiting, []
            # Requests finish in order, at an even pace.
            finished = end >= batch.created_at + batch.seconds
            done = len(calls) if finished else int(len(calls) * (end - batch.created_at) / batch.seconds)
            unfinished = {"type": "expired" if batch.canceled_at is None else "canceled"}
            counts, lines = dict(batch.counts), []
            for place, call in enumerate(calls):
                result = self._answer(call) if place < done else unfinished
                counts[result["type"]] += 1
                lines.append(encode({"custom_id": call.custom_id, "result": result}) + b"\n")
            random.Random(len(lines)).shuffle(lines)
            batch.results, batch.counts, batch.ended_at = b"".join(lines), counts, end


def _read(raw: bytes) -> list[_Entry]:
    if len(raw) > MAX_BYTES:
        raise Invalid("Request exceeds the maximum allowed number of bytes.", status=413)
    entries: list[_Entry] = decode(raw, _Body).requests
    if not 1 <= len(entries) <= MAX_REQUESTS:
        raise Invalid(f"requests: List should have between 1 and {MAX_REQUESTS} items")
    seen = set()
    for place, entry in enumerate(entries):
        if not _CUSTOM_ID.fullmatch(entry.custom_id):
            raise Invalid(f"requests.{place}.custom_id: String should match pattern '^{_CUSTOM_ID.pattern}$'")
        if entry.custom_id in seen:
            raise Invalid(f"requests.{place}.custom_id: `{entry.custom_id}` is not unique in this batch")
        seen.add(entry.custom_id)
    return entries


def _timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
