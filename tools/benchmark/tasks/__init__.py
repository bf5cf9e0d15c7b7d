"""Whole jobs with the default settings: anomalies, masks, boxes and signals, beside their peers where they have any."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3] / "examples"))

from .anomalies import anomalies
from .boxes import boxes, yolo
from .masks import masks
from .signals import signals

TABLES = (anomalies, masks, boxes, yolo, signals)
