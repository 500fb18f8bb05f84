"""A strict Messages API on loopback and a crash test, for testing agents without a key. See docs/testing.md."""

from .crash import CrashReport, KillPoint, crash_test
from .simulator import FakeClock, Fault, Reply, Request, Simulator, call, calls, count_tokens, say

__all__ = [
    "CrashReport",
    "FakeClock",
    "Fault",
    "KillPoint",
    "Reply",
    "Request",
    "Simulator",
    "call",
    "calls",
    "count_tokens",
    "crash_test",
    "say",
]
