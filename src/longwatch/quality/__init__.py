"""How often extracted fields are wrong, and which of them a person has to check."""

from longwatch.quality.calibration import Accuracy, Calibration, FieldMap
from longwatch.quality.diagrams import draw_diagrams
from longwatch.quality.fitting import calibrate
from longwatch.quality.labels import Columns, Labels, read_labels
from longwatch.quality.reviewing import queue_rows, write_labels
from longwatch.quality.routing import Routing, route
from longwatch.quality.signals import hedges, self_consistency
from longwatch.quality.watching import Estimate, Watch, watch

__all__ = [
    "Accuracy",
    "Calibration",
    "Columns",
    "Estimate",
    "FieldMap",
    "Labels",
    "Routing",
    "Watch",
    "calibrate",
    "draw_diagrams",
    "hedges",
    "queue_rows",
    "read_labels",
    "route",
    "self_consistency",
    "watch",
    "write_labels",
]
