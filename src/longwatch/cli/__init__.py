"""The `longwatch` command. Commands import what they need when they run, so that `--help` stays quick."""

import sys

import typer

from longwatch.cli.audit import audit
from longwatch.cli.batch import batch
from longwatch.cli.calibrate import calibrate
from longwatch.cli.chat import chat
from longwatch.cli.console import console
from longwatch.cli.demo import demo
from longwatch.cli.eval import app as evaluation
from longwatch.cli.inbox import app as inbox
from longwatch.cli.options import refuse_stray_urls
from longwatch.cli.output import print_error
from longwatch.cli.replay import replay
from longwatch.cli.review import app as review
from longwatch.cli.route import route
from longwatch.cli.sessions import app as sessions
from longwatch.cli.stale import stale
from longwatch.cli.stats import stats, verdict
from longwatch.cli.trace import trace
from longwatch.cli.watch import watch
from longwatch.cli.worker import worker
from longwatch.errors import LongwatchError

__all__ = ["app", "main"]

app = typer.Typer(
    name="longwatch",
    help="Keeps long-running Claude agents cheap, exact and safe.",
    no_args_is_help=True,
    add_completion=False,
    # A decorated traceback can show local variables, and those hold conversations and keys.
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(audit)
app.command()(replay)
app.command()(chat)
app.command()(console)
app.command()(trace)
app.command()(batch)
app.command()(stats)
app.command()(verdict)
app.command()(stale)
app.command()(calibrate)
app.command()(route)
app.command()(watch)
app.command()(worker)
app.add_typer(evaluation, name="eval")
app.add_typer(inbox, name="inbox")
app.add_typer(review, name="review")
app.add_typer(sessions, name="sessions")


def main() -> None:
    try:
        refuse_stray_urls(sys.argv[1:])
        app(prog_name="longwatch")
    except LongwatchError as error:
        print_error(str(error))
        raise SystemExit(1) from None
