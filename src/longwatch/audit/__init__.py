"""Replays recorded sessions, and measures what Longwatch saves and keeps."""

from longwatch.audit.recordings import Recording, RecordingError, read_recordings
from longwatch.audit.report import Miss, Report, SessionReport, Totals
from longwatch.audit.runner import replay

__all__ = ["Miss", "Recording", "RecordingError", "Report", "SessionReport", "Totals", "read_recordings", "replay"]
