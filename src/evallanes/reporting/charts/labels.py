"""Measures, wraps and positions the text of a chart. Labels are never truncated."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

FONT_SIZE = 12
LINE_HEIGHT = 15
_POINT_RADIUS = 5
_DIRECTIONS = [
    (math.cos(angle), math.sin(angle)) for angle in (math.tau * step / 8 for step in (0, 4, 2, 6, 1, 3, 7, 5))
]


class Box(NamedTuple):
    """A rectangle, by its center and size."""

    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: Box) -> bool:
        """Return whether this box intersects `other`."""
        return (
            abs(self.x - other.x) < (self.width + other.width) / 2
            and abs(self.y - other.y) < (self.height + other.height) / 2
        )

    def contains(self, other: Box) -> bool:
        """Return whether `other` is entirely inside this box."""
        return (
            abs(self.x - other.x) <= (self.width - other.width) / 2
            and abs(self.y - other.y) <= (self.height - other.height) / 2
        )


def measure_text(text: str) -> float:
    """Return an upper estimate of the width of `text` in pixels, for the widest common sans-serif font."""
    return FONT_SIZE * sum(map(_measure_character, text))


def _measure_character(character: str) -> float:
    if character in "mwMW%@#…" or unicodedata.east_asian_width(character) in "WF":
        return 1
    if character in " -.,:;/()'fijlrt":
        return 0.4
    return 0.78 if character.isupper() else 0.64


def wrap_text(text: str, max_width: float) -> list[str]:
    """Split `text` into lines of at most `max_width` pixels, after a separator where possible."""
    lines, width = [""], 0.0
    for word in re.findall(r"[^-_ /:]+[-_ /:]?|.", text):
        for part in [word] if measure_text(word) <= max_width else word:
            if width + (part_width := measure_text(part)) > max_width:
                lines.append("")
                width = 0
            lines[-1] += part
            width += part_width
    return lines


def position_labels(
    points: Sequence[tuple[float, float]], labels: Sequence[str], bounds: Box, max_distance: int
) -> list[Box] | None:
    """Return a box in `bounds` for each of `labels`, at most `max_distance` pixels from its item in `points`.

    No box overlaps a point or another box. Returns None if a label has no such position.
    """
    obstacles = [Box(x, y, 2 * _POINT_RADIUS, 2 * _POINT_RADIUS) for x, y in dict.fromkeys(points)]
    boxes: list[Box] = []
    for (x, y), label in zip(points, labels, strict=True):
        width = measure_text(label) + 4
        choices = (
            Box(x + dx * (distance + width / 2), y + dy * (distance + LINE_HEIGHT / 2), width, LINE_HEIGHT)
            for distance in range(_POINT_RADIUS + 1, max_distance + 1, 6)
            for dx, dy in _DIRECTIONS
        )
        free_boxes = (box for box in choices if bounds.contains(box) and not any(map(box.overlaps, obstacles)))
        if (box := next(free_boxes, None)) is None:
            return None
        boxes.append(box)
        obstacles.append(box)
    return boxes
