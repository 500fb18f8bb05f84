"""A process of its own for a benchmark's simulator, so that its CPU and memory are not counted."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

SPAWN = multiprocessing.get_context("spawn")


@contextmanager
def serving(serve: Callable[..., None], *arguments: object) -> Iterator[tuple[str, Connection]]:
    """Runs `serve(*arguments, pipe)`, which sends its URL first. Gives that URL, and our end of the pipe."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=serve, args=(*arguments, theirs), daemon=True)
    process.start()
    theirs.close()  # or a server that fails to start would be waited for without end
    try:
        yield ours.recv(), ours
    finally:
        process.kill()
        process.join()
