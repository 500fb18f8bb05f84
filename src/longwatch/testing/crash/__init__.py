"""Kills an agent at every journal write, and compares its effects with those of an undisturbed run."""

from .kit import crash_test
from .report import CrashReport, KillPoint

__all__ = ["CrashReport", "KillPoint", "crash_test"]
