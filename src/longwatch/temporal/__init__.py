"""Run sessions and batch jobs on a fleet of Temporal workers. See docs/temporal.md."""

from longwatch.errors import missing_extra

try:
    import temporalio  # noqa: F401
except ImportError:
    raise missing_extra("Temporal", "temporal") from None

from longwatch.temporal.connection import connect
from longwatch.temporal.fleet import Fleet, FleetSession
from longwatch.temporal.outcomes import Answer
from longwatch.temporal.worker import run_worker

__all__ = ["Answer", "Fleet", "FleetSession", "connect", "run_worker"]
