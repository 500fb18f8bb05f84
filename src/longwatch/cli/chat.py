"""`longwatch chat`: talk to a user's agent."""

import json
import shlex
import sys
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

import longwatch as lw
from longwatch.cli import targets
from longwatch.cli.items import headline
from longwatch.cli.output import console, print_error, printable

if TYPE_CHECKING:
    from longwatch import Item, Outcome

_ARGUMENTS_SHOWN = 200


def chat(
    target: Annotated[str, typer.Argument(metavar="MODULE:AGENT", help="The agent, such as support:agent.")],
    session_id: Annotated[
        str | None, typer.Option("--session", metavar="ID", help="The session to open or continue. Default: a new one.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="First run approved calls, and finish a turn that was cut short.")
    ] = False,
) -> None:
    """Talk to your own agent, one message a line. Ctrl-D ends the chat."""
    import asyncio

    if resume and not session_id:
        raise typer.BadParameter("--resume needs the --session to continue.")
    agent = targets.agent(target)
    transcript = _Transcript(agent.store.db.name)
    try:
        session_id = session_id or f"chat-{uuid.uuid4().hex[:8]}"
        session = agent.session(session_id)
        transcript.note(f"Session {session_id}")

        async def send_async(text: str) -> None:
            async for event in session.astream(text):
                transcript.show(event)

        # One loop for the whole chat: an async client's connections belong to the loop that opened them.
        with asyncio.Runner() as runner:
            if resume:
                transcript.show(runner.run(session.aresume()) if agent.is_async else session.resume())
            else:
                transcript.list_pending(session.pending)
            for text in _messages():
                if agent.is_async:
                    runner.run(send_async(text))
                else:
                    for event in session.stream(text):
                        transcript.show(event)
    finally:
        agent.close()
    if transcript.failed:
        raise typer.Exit(1)


def _messages() -> Iterator[str]:
    prompt = console(stderr=True)
    while True:
        if sys.stdin.isatty():
            prompt.print("you> ", style="bold", end="")
        line = sys.stdin.readline()
        if not line:
            return
        if line.strip():
            yield line.strip()


class _Transcript:
    """Prints replies to stdout as they arrive, and what happens around them to stderr."""

    def __init__(self, store: str) -> None:
        self._store = store
        self.failed = False
        self._notes = console(stderr=True)
        self._streamed = ""

    def show(self, event: object) -> None:
        match event:
            case lw.TextDelta():
                self._write(event.text)
            case lw.Discarded():
                self.note(f"The unfinished reply was discarded: {event.reason}", "yellow")
            case lw.ToolCalled():
                arguments = json.dumps(event.arguments, ensure_ascii=False, default=str)
                if len(arguments) > _ARGUMENTS_SHOWN:
                    arguments = arguments[:_ARGUMENTS_SHOWN] + "…"
                self.note(f"  {event.name} {arguments}")
            case lw.ToolReturned() if event.is_error:
                self.note(f"  {event.name} failed", "yellow")
            case lw.Outcome():
                self._finish(event)

    def note(self, text: str, style: str = "dim") -> None:
        self._end_line()
        self._notes.print(printable(text), style=style, soft_wrap=True)

    def _finish(self, outcome: "Outcome") -> None:
        # A cached or template answer comes from no stream.
        if outcome.text and not self._streamed:
            self._write(outcome.text)
        self._end_line()
        if outcome.degraded:
            self.note("This answer is degraded: it did not come from the agent's own model.", "yellow")
        if outcome.status == "failed":
            self.failed = True
            print_error(f"{outcome.error.message} ({outcome.error.reason})" if outcome.error else "the turn failed")
        elif outcome.status == "handed_off":
            self.note("Handed off: a person has this conversation. The agent is silent until it is back.", "yellow")
        self.list_pending(outcome.pending)

    def list_pending(self, items: "list[Item]") -> None:
        for item in items:
            self.note(f"Waiting for a person: {item.id} ({item.kind}) {headline(item)}", "yellow")
        if items:
            self.note(f"To decide: longwatch inbox --store {shlex.quote(self._store)}")

    def _write(self, text: str) -> None:
        print(printable(text), end="", flush=True)
        self._streamed += text

    def _end_line(self) -> None:
        if self._streamed:
            print(flush=True)
        self._streamed = ""
