"""A session's state, kept in step with its journal."""

import contextlib
import copy
import time
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Self

import msgspec

from longwatch.clock import Clock
from longwatch.context.state import State
from longwatch.engine.effects import Flow, Show, Sleep
from longwatch.errors import StoreError
from longwatch.journal.events import Event, Folded, Record
from longwatch.journal.resting import Place
from longwatch.journal.store import Lease, Mail, Store

_CHECKPOINT_FORMAT = 6  # raise it when State changes; older checkpoints are then ignored and rebuilt
_UNREAD_SECONDS = 3.0
_TRUSTED_SECONDS = 2.0
_WORD_BYTES = 150

# The leases of this process's streams that are waiting for their readers, by the session's life, and since when.
_unread: dict[str, tuple[Lease, float]] = {}

# Set by an observer while it advances a flow, to learn what the flow commits.
commits: "ContextVar[list[tuple[Log, list[Record]]] | None]" = ContextVar("longwatch_commits", default=None)


def _is_worth_a_checkpoint(record: Record) -> bool:
    """After a fold the state is at its smallest. A session of guarded calls never folds, so it needs the count."""
    return (isinstance(record.event, Folded) and bool(record.event.carry)) or record.seq % 1_000 == 0


class Log:
    """Events take effect as they are added, and become durable together at `commit`.

    A flow commits before it waits for anything, so all that it decides between two waits is atomic.
    """

    def __init__(self, store: Store, session_id: str, clock: Clock) -> None:
        self.store, self.session_id, self.clock = store, session_id, clock
        self.state = State()
        self.life = ""
        self.lease: Lease | None = None
        self._new: list[Record] = []
        self._taken: list[int] = []
        self._held_at = 0.0  # the fence was still ours after this moment
        self._watcher: Callable[[Event], object] | None = None

    @classmethod
    def wake(cls, store: Store, session_id: str, clock: Clock, place: Place | None = None) -> Self:
        """A log that starts from the state which `rest` left, if nobody else has taken it."""
        log = cls(store, session_id, clock)
        with contextlib.suppress(IndexError):
            log.life, log.state = (place or store.resting.place(session_id)).pop()
        return log

    def rest(self, place: Place | None = None) -> None:
        """Another thread may take the state at once, so this log must not be used again."""
        resting = self.store.resting
        place = resting.place(self.session_id) if place is None else place
        size_bytes = 2 * self.state.window.size.bytes + _WORD_BYTES * len(self.state.index.worth)  # roughly
        place.append((self.life, self.state))
        resting.keep(self.session_id, place, size_bytes)

    @property
    def root(self) -> str:
        """The session whose limits and budget this one shares: its own, unless it is a subagent's."""
        return self.state.oversight.root or self.session_id

    def catch_up(self) -> Iterator[Record]:
        """Apply what other writers have added, yielding each record once it has taken effect."""
        life, last_seq = self.store.head(self.session_id)
        if life != self.life:
            self.life, self.state = life, State()
        for record in self.store.records(self.session_id, self.state.seq, last_seq):
            self.state.apply(record)
            yield record

    def refresh(self) -> State:
        """Catch up by the shortest way."""
        # A restored backup keeps the life, but has lost the later events, or has others under their numbers.
        if not (self._new or self.store.has_event(self.session_id, self.life, self.state.seq, self.state.at)):
            life, _ = self.store.head(self.session_id)
            self.life, self.state = life, self._checkpoint(life) or State()
        for _ in self.catch_up():
            pass
        return self.state

    def _checkpoint(self, life: str) -> State | None:
        try:
            data = zlib.decompress(self.store.checkpoint(self.session_id) or b"")
            version, made_in, state = msgspec.msgpack.decode(data, type=tuple[int, str, msgspec.Raw])
            return (
                msgspec.msgpack.decode(state, type=State) if (version, made_in) == (_CHECKPOINT_FORMAT, life) else None
            )
        except (zlib.error, ValueError, TypeError):
            return None

    def acquire(self) -> Flow[None]:
        wait = 0.002
        while not self.try_acquire():
            if _unread and (held := _unread.get(self.store.head(self.session_id)[0])):
                lease, since = held
                if time.monotonic() - since > _UNREAD_SECONDS:
                    lease.release()  # safe, because the fence stops the stream if it is ever read again
            yield Sleep(wait := min(wait * 2, 0.05), real=True)

    @contextlib.contextmanager
    def unread(self) -> Iterator[None]:
        """While a stream waits for its reader, who may have left it for good and be the next to want the session."""
        lease = self.lease
        if lease:
            _unread[lease.life] = lease, time.monotonic()
        try:
            yield
        finally:
            if lease and _unread.get(lease.life, (None,))[0] is lease:
                _unread.pop(lease.life, None)

    def try_acquire(self) -> bool:
        self.lease = self.store.try_lease(self.session_id, self.clock.now())
        return self.lease is not None

    def still_holds(self, lease: Lease) -> bool:
        """Asks the store only after a gap, such as a pause, in which another writer may have taken over."""
        for _ in range(3):
            if (asked_at := time.monotonic()) - self._held_at < _TRUSTED_SECONDS:
                return True
            try:
                if not self.store.holds(lease):
                    break
            except StoreError:
                break
            self._held_at = asked_at
        return False

    def release(self) -> None:
        if self._new:  # the state has run ahead of the journal, so it must be read again
            self.life, self.state, self._new, self._taken = "", State(), [], []
        if self.lease:
            self.lease.release()
            self.lease = None

    def add(self, event: Event) -> None:
        record = Record(self.state.seq + 1, self.clock.now(), event)
        self._new.append(record)
        self.state.apply(record)
        if self._watcher:
            self._watcher(event)

    @contextlib.contextmanager
    def watching(self, watcher: Callable[[Event], object]) -> Iterator[None]:
        self._watcher = watcher
        try:
            yield
        finally:
            self._watcher = None

    def take(self, mail: Mail) -> None:
        self._taken.append(mail.id)
        self.add(mail.event)

    def mail(self) -> list[Mail]:
        return [mail for mail in self.store.mail(self.session_id) if mail.id not in self._taken]

    def records_backwards(self) -> Iterator[Record]:
        yield from reversed(self._new)
        yield from self.store.records_backwards(self.session_id)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the events together with whatever else the body writes to the store. It must not wait."""
        try:
            with self.store.db.transaction():
                yield
                self.commit()
        except BaseException:
            self.life = ""  # the state may have run ahead of the journal, so it must be read again
            raise

    def show(self, event: object, live: bool) -> Flow[None]:
        """A reader may take any time, so what led to the event is committed first. It gets a copy, to change."""
        if live:
            self.commit()
            yield Show(copy.deepcopy(event))

    def commit(self) -> None:
        if not self._new:
            return
        assert self.lease
        checkpoint = None
        if any(_is_worth_a_checkpoint(record) for record in self._new):
            with contextlib.suppress(OverflowError):  # msgpack has no room for a huge integer in a schema
                checkpoint = zlib.compress(msgspec.msgpack.encode((_CHECKPOINT_FORMAT, self.life, self.state)), 1)
        asked_at = time.monotonic()
        self.store.append(self.lease, self._new, self.state.status, self.state.spend, self._taken, checkpoint)
        if (observed := commits.get()) is not None:
            observed.append((self, self._new))
        self._new, self._taken, self._held_at = [], [], asked_at
