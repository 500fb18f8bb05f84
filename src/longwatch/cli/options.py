"""The options that commands share."""

import getpass
from contextlib import closing
from typing import Annotated

import typer

import longwatch as lw
from longwatch.errors import DecisionError

Location = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        help="A file or a postgresql:// URL. Default: LONGWATCH_STORE, else .longwatch/journal.db.",
    ),
]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who decides. Default: your user name.")]


def who(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        raise DecisionError("Your user has no name here. Say who decides with --by.") from None


def open_store(location: str | None) -> "closing[lw.Store]":
    # A mistyped path must not leave an empty store behind, and read as "nothing here".
    return closing(lw.Store(location, create=False))
