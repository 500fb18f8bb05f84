"""A strict Messages API on loopback, for testing agents without a key. See docs/testing.md."""

from .simulator import FakeClock, Fault, Reply, Request, Simulator, call, calls, count_tokens, say

__all__ = ["FakeClock", "Fault", "Reply", "Request", "Simulator", "call", "calls", "count_tokens", "say"]
