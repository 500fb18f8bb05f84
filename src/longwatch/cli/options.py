"""The options that commands share."""

import getpass
import re
from contextlib import closing
from itertools import pairwise
from typing import Annotated

import typer

import longwatch as lw
from longwatch.errors import DecisionError, InputError

Location = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        help="A file or a postgresql:// URL. Default: LONGWATCH_STORE, else .longwatch/journal.db.",
    ),
]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who decides. Default: your user name.")]

_SECRET_URL = re.compile(r"\s*(postgres(ql)?(\+\w+)?://|[\w+]+://[^\s/:]*:\S*@)", re.IGNORECASE)


def who(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        raise DecisionError("Your user has no name here. Say who decides with --by.") from None


def refuse_stray_urls(arguments: list[str]) -> None:
    """Taken for a file, an id or a surplus argument, a URL would be quoted in the error with its password."""
    for before, argument in pairwise(["", *arguments]):
        option, url = argument.split("=", 1) if re.match(r"--[\w-]+=", argument) else (before, argument)
        if option not in ("--store", "--to") and _SECRET_URL.match(url):
            raise InputError(
                "A URL is taken only by --store, and is not shown here since it may hold a password. "
                "audit and replay read files; stats and trace read a store."
            )


def open_store(location: str | None) -> "closing[lw.Store]":
    # A mistyped path must not leave an empty store behind, and read as "nothing here".
    return closing(lw.Store(location, create=False))
