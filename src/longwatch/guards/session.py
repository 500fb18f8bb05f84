"""`lw.open_session`: the session that guarded tools and the middleware belong to inside a `with` block."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from longwatch.actions.handle import Handle
from longwatch.actions.notices import Notices, Notifier
from longwatch.actions.toolbox import Toolbox
from longwatch.clock import Clock, SystemClock
from longwatch.journal.database import resolve_location
from longwatch.journal.events import Actor
from longwatch.journal.store import Store, check_session_id
from longwatch.tools.identity import checked_actor
from longwatch.tools.secrets import Secrets
from longwatch.tools.tool import Hook, as_tool, hooks

_current: ContextVar["OpenSession | None"] = ContextVar("longwatch_session", default=None)


class OpenSession(Handle):
    """Pins facts and decides inbox items, as an agent's session does."""

    def __init__(
        self,
        session_id: str,
        store: Store,
        clock: Clock,
        box: Toolbox,
        notices: Notices,
        deps: Any,
        actor: Actor | None,
    ) -> None:
        super().__init__(session_id, store, clock, box)
        self.notices, self.deps, self.actor = notices, deps, actor


def current_session() -> OpenSession | None:
    return _current.get()


@functools.lru_cache(maxsize=32)
def _shared_store(location: Path | str, inode: int) -> Store:
    return Store(location)


def _store_at(location: str | os.PathLike[str] | None) -> Store:
    """A web app opens a session for each request, and should not open the store each time."""
    if isinstance(place := resolve_location(location), str):
        return _shared_store(place, 0)
    path = place.resolve()
    if not path.exists():
        Store(path).close()
    return _shared_store(path, path.stat().st_ino)


@contextlib.contextmanager
def open_session(
    session_id: str,
    store: str | os.PathLike[str] | Store | None = None,
    *,
    tools: Iterable[object] = (),
    deps: Any = None,
    actor: Actor | None = None,
    before: Hook | Sequence[Hook] = (),
    after: Hook | Sequence[Hook] = (),
    secrets: Iterable[str] | Mapping[str, str] = (),
    notify: Notifier | None = None,
    name: str = "default",
    clock: Clock | None = None,
) -> Iterator[OpenSession]:
    """Works in async code too. The session follows tasks, and threads that copy their context."""
    opened, clock = store if isinstance(store, Store) else _store_at(store), clock or SystemClock()
    box = Toolbox(
        {tool.name: tool for tool in map(as_tool, tools)},
        secrets=Secrets(secrets),
        before=hooks(before),
        after=hooks(after),
        channel=name if notify else None,
    )
    box.check(complete=False)
    notices = Notices(opened, clock, name, notify, None)
    session = OpenSession(check_session_id(session_id), opened, clock, box, notices, deps, checked_actor(actor))
    token = _current.set(session)
    try:
        yield session
    finally:
        _current.reset(token)
