"""Reaching Temporal, and waking a workflow."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from longwatch.errors import ConfigError
from longwatch.temporal.workflows import WAKE, Work

T = TypeVar("T")

_CALL_TIMEOUT = timedelta(seconds=5)
_TASK_TIMEOUT = timedelta(seconds=5)  # what a workflow task costs when it goes to a worker that has just died
_LASTING = {
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
}


async def connect(address: str, namespace: str | None = None) -> Client:
    """TLS and the API key come from Temporal's own configuration: `TEMPORAL_…` variables, or its profile file."""
    if not isinstance(address, str) or not address.strip():
        raise ConfigError(f"Temporal's address is host:port, not {address!r:.80}.")
    try:
        config = ClientConfig.load_client_connect_config()
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"Temporal's client configuration cannot be read: {error}") from error
    config["target_host"], config["namespace"] = address, namespace or config.get("namespace") or "default"
    try:
        return await Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        raise ConfigError(f"Temporal cannot be reached at {address}: {error}") from error


def check_task_queue(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable() or name != name.strip():
        raise ConfigError(f"A task queue's name is 1 to 200 printable characters, not {name!r:.80}.")
    return name


def is_outage(error: RPCError) -> bool:
    return error.status not in _LASTING


async def through_outages(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except RPCError as error:
            if not is_outage(error):
                raise ConfigError(f"Temporal refused the call: {error}") from error
        await asyncio.sleep(1)


def workflow_id(kind: str, key: str) -> str:
    return f"{kind}-{key}"


async def has_ended(client: Client, kind: str, key: str) -> bool:
    """False while Temporal is away."""
    try:
        found = await client.get_workflow_handle(workflow_id(kind, key)).describe(rpc_timeout=_CALL_TIMEOUT)
    except RPCError as error:
        return error.status == RPCStatusCode.NOT_FOUND
    return found.status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def wake(
    client: Client, task_queue: str, kind: str, key: str, deadline: float | None = None
) -> WorkflowHandle[Any, Any]:
    """Signal the workflow, starting it if it is not running."""
    return await client.start_workflow(
        kind,
        Work(key),
        id=workflow_id(kind, key),
        task_queue=task_queue,
        task_timeout=_TASK_TIMEOUT,
        start_signal=WAKE,
        start_signal_args=[deadline] if deadline else [],
        rpc_timeout=_CALL_TIMEOUT,
    )
