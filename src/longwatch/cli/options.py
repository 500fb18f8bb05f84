"""The store option that commands share."""

from contextlib import closing
from typing import Annotated

import typer

import longwatch as lw

Location = Annotated[
    str | None,
    typer.Option("--store", metavar="STORE", help="Default: LONGWATCH_STORE, else .longwatch/journal.db."),
]


def open_store(location: str | None) -> "closing[lw.Store]":
    # A mistyped path must not leave an empty store behind, and read as "nothing here".
    return closing(lw.Store(location, create=False))
