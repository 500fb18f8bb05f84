"""Audits and replays recorded sessions: what they cost, and what Longwatch saves and keeps."""

from longwatch.audit.auditor import Audit, audit
from longwatch.audit.messages import RecordingError
from longwatch.audit.reader import read_recordings
from longwatch.audit.recordings import Recording
from longwatch.audit.report import Miss, Report, SessionReport, Totals
from longwatch.audit.runner import replay

__all__ = [
    "Audit",
    "Miss",
    "Recording",
    "RecordingError",
    "Report",
    "SessionReport",
    "Totals",
    "audit",
    "read_recordings",
    "replay",
]
