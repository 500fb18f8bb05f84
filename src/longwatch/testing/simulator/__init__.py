"""The simulator judges Longwatch's planner, so it imports nothing from the rest of the package.

A request passes through `server` (HTTP), `routes` (platform), `prompt` (every check, and what the model sees),
`api` (script, cache and bill), `generation` (the reply) and `delivery` (bytes, and faults on the way out).
"""

from .clock import FakeClock
from .request import Request
from .script import Fault, Reply, call, calls, say
from .simulator import Simulator
from .tokens import count_tokens

__all__ = ["FakeClock", "Fault", "Reply", "Request", "Simulator", "call", "calls", "count_tokens", "say"]
