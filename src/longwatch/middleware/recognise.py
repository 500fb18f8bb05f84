"""Find the conversation that a request continues, and take hold of it.

A session only ever grows along one history. A request that leaves it (an edit, a regenerated reply, or another
conversation that began alike) gets a branch: a copy of the events that the two histories share, and nothing later.
"""

import uuid
from dataclasses import dataclass

from longwatch.clock import Clock
from longwatch.engine.log import Log
from longwatch.journal import prefixes
from longwatch.journal.events import Branched
from longwatch.journal.prefixes import Prefix
from longwatch.journal.store import Store
from longwatch.middleware.history import Turn, reply_hashes


@dataclass
class Place:
    log: Log  # leased
    start: int = 0  # the first of the caller's turns that the session does not hold
    row: Prefix | None = None  # the request before that turn, if the session holds our reply to it
    same: bool = False  # the caller's copy of that reply is the one that it was given
    retry: Prefix | None = None  # this very request was stored, but never answered


class Conversations:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store, self._clock = store, clock

    def find(self, turns: list[Turn], hashes: list[str], config: str, owner: str | None) -> Place:
        store = self.store
        for n in range(len(turns) - 1, -1, -1):
            if not hashes[n] or not prefixes.is_known(store, hashes[n]):
                continue
            if n + 1 == len(turns):
                if (row := prefixes.find(store, hashes[n], config, exact="", continues=0)) and (log := self._tip(row)):
                    return Place(log, n + 1, retry=row)
            else:
                exact, loose = reply_hashes(turns[n + 1].blocks)
                if row := prefixes.find(store, hashes[n], config, exact=exact):
                    return Place(self.continuing(row, owner), n + 1, row, same=True)
                if row := prefixes.find(store, hashes[n], config, loose=loose):
                    # Without hidden turns to restore, the caller's own copy is the one to trust.
                    return Place(self.continuing(row, owner), n + 1, row, same=row.hidden)
            if n == 0:  # a first message alone is no sign of being the same conversation
                break
            if row := prefixes.find(store, hashes[n], config, continues=0):
                rewritten = n + 1 < len(turns) and row.replied_seq and not row.hidden
                if rewritten and (log := self._tip(row)):  # a caller that tidies each reply must not branch each step
                    return Place(log, n + 1, row)
                return Place(self._branch(row, row.asked_seq, owner), n + 1)
        return Place(self._new(owner))

    def continuing(self, row: Prefix, owner: str | None) -> Log:
        return self._tip(row) or self._branch(row, row.replied_seq, owner)

    def _tip(self, row: Prefix) -> Log | None:
        """The row's session, if nobody has gone on from there or is doing so now."""
        if not row.is_tip:
            return None
        log = Log.wake(self.store, row.session, self._clock)
        if not log.try_acquire():
            return None
        try:
            if prefixes.is_tip(self.store, row):
                log.refresh()
                return log
        except BaseException:
            log.release()
            raise
        self.release(log)
        return None

    def _new(self, owner: str | None, copy: tuple[str, int] | None = None) -> Log:
        log = Log(self.store, f"{owner or 'chat'}/{uuid.uuid4().hex[:16]}", self._clock)
        self.store.create_owned(log.session_id, owner, self._clock.now(), copy)
        log.refresh()
        log.try_acquire()
        return log

    def _branch(self, row: Prefix, seq: int, owner: str | None) -> Log:
        log = self._new(owner, (row.session, seq))
        log.add(Branched(row.session, seq))
        return log

    def release(self, log: Log) -> None:
        log.release()
        log.rest()
