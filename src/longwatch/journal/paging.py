"""Long work is done a page at a time, so that it holds little memory and keeps no other writer waiting."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def pages(things: Iterable[T], size: int) -> Iterator[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    rest = iter(things)
    while page := list(itertools.islice(rest, size)):
        yield page
