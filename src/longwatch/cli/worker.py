"""`longwatch worker`: run an agent's sessions, and batch jobs, for Temporal."""

from typing import Annotated, Any

import typer

import longwatch as lw
from longwatch.cli import targets
from longwatch.errors import LongwatchError


def worker(
    address: Annotated[str, typer.Option("--temporal", metavar="ADDRESS", help="The Temporal server, as host:port.")],
    target: Annotated[
        str | None, typer.Argument(metavar="MODULE:AGENT", help="The agent, such as support:agent.")
    ] = None,
    task_queue: Annotated[str, typer.Option(help="One for each agent.")] = "longwatch",
    namespace: Annotated[str | None, typer.Option(help="Default: Temporal's configuration, else 'default'.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Turns at once.")] = 100,
    drain_seconds: Annotated[float, typer.Option(min=0, help="How long turns may go on after SIGTERM.")] = 25,
    job: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:JOB", help="An lw.Extraction to run. Repeat it for more.")
    ] = None,
    on_outcome: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Called with each turn's outcome.")
    ] = None,
) -> None:
    """Run an agent's sessions for Temporal, until SIGTERM or Ctrl-C."""
    import asyncio
    import logging
    import signal

    from longwatch import temporal

    agent = targets.agent(target) if target else None
    jobs = [_find(name, "MODULE:JOB", lambda found: isinstance(found, lw.Extraction)) for name in job or ()]
    callback = _find(on_outcome, "MODULE:FUNCTION", callable) if on_outcome else None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("longwatch.temporal").setLevel(logging.INFO)

    async def serve() -> None:
        client, stop = await temporal.connect(address, namespace), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await temporal.run_worker(
            client,
            agent,
            jobs=jobs,
            task_queue=task_queue,
            concurrency=concurrency,
            drain_seconds=drain_seconds,
            on_outcome=callback,
            stop=stop,
        )

    try:
        asyncio.run(serve())
    finally:
        if agent:
            agent.close()


def _find(target: str, form: str, fits: Any) -> Any:
    if not fits(found := targets.find(target, form)[1]):
        raise LongwatchError(f"{target} is missing, or is not what {form} asks for")
    return found
