"""Lists, a page at a time. Nothing counts the whole list, which would cost more as the store grows."""

from collections.abc import Iterable
from typing import Annotated, TypeVar

from fastapi import Query

T = TypeVar("T")

PAGE_ROWS = 50
Offset = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=500)]


def cut(found: Iterable[T], limit: int, offset: int) -> tuple[list[T], int | None]:
    """From up to `limit + 1` rows, the page and the offset of the next one, if there is one."""
    rows = list(found)
    return rows[:limit], offset + limit if len(rows) > limit else None
