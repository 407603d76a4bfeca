"""Draws one chart, colored by the page's CSS variables."""

import re
from collections.abc import Callable, Sequence
from itertools import count, pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup
from msgspec import Struct
lazy import leather

from evallanes.common.text import escape_control_characters
from evallanes.reporting.charts.labels import FONT_SIZE, LINE_HEIGHT, measure_text

WIDTH = 336
"""Fits a phone without scaling the text down."""
_MIN_TICK_GAP = 10
_EXPORT_COLORS = {
    "pass": "#1a7f4b",
    "fail": "#c62f2f",
    "infra": "#9a6700",
    "skip": "#667085",
    "accent": "#2f5fd0",
    "ink": "#1b2030",
    "muted": "#5b6478",
    "line": "#e1e4eb",
}
_CSS_VARIABLE_PATTERN = re.compile(rf"var\(--({'|'.join(_EXPORT_COLORS)})\)(?=[^<]*>)")


class Chart(Struct, frozen=True):
    """A rendered chart."""

    name: str
    """The file name without `.svg`."""
    title: str
    caption: str
    svg: Markup
    """Inline markup that uses the page's CSS variables."""

    @property
    def standalone_svg(self) -> str:
        """The SVG file for export, with literal colors and a background."""
        svg = _CSS_VARIABLE_PATTERN.sub(lambda match: _EXPORT_COLORS[match[1]], str(self.svg))
        return svg.replace("<svg ", '<svg style="background:#fff;font-family:system-ui,sans-serif" ', 1) + "\n"


class Axis(Struct, frozen=True):
    """A linear scale from `low` to `high`, with its tick labels."""

    low: float
    high: float
    format_tick: Callable[[float], str]
    ticks: Sequence[float]

    def project(self, value: float, start: float, end: float) -> float:
        """Return the coordinate of `value` on an axis drawn from `start` to `end`."""
        return start + (end - start) * (value - self.low) / (self.high - self.low)


PERCENT_AXIS = Axis(0, 1, lambda fraction: f"{fraction:.0%}", [0, 0.25, 0.5, 0.75, 1])


def build_linear_axis(low: float, high: float, format_tick: Callable[[float], str]) -> Axis:
    """Return an axis that covers `low` to `high`, with round ticks that `format_tick` labels."""
    ticks = list(map(float, leather.Linear(low, high).ticks()))
    return Axis(min(low, *ticks), max(high, *ticks), format_tick, ticks)


class SvgCanvas:
    """Draws SVG elements in pixel coordinates. A color is the name of a CSS variable."""

    def __init__(self) -> None:
        self._root = self._parent = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")

    def start_group(self, candidate: str | None) -> None:
        """Attribute the following elements to `candidate`, for the page's filter. None ends the group."""
        self._parent = self._root
        if candidate is not None:
            self._parent = self._add_element("g", data_candidate=escape_control_characters(candidate))

    def draw_line(
        self, x1: float, y1: float, x2: float, y2: float, color: str, width: float = 2, **style: object
    ) -> None:
        """Draw a line from (`x1`, `y1`) to (`x2`, `y2`); `style` adds SVG attributes."""
        self._add_element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=f"var(--{color})", stroke_width=width, **style)

    def draw_rectangle(self, x: float, y: float, width: float, height: float, color: str, **style: object) -> None:
        """Draw a rectangle with its top left corner at (`x`, `y`); `style` adds SVG attributes."""
        self._add_element("rect", x=x, y=y, width=width, height=height, fill=f"var(--{color})", **style)

    def draw_point(self, x: float, y: float, color: str, tooltip: str, radius: float = 4) -> None:
        """Draw a circle at (`x`, `y`) that shows `tooltip` on hover."""
        circle = self._add_element("circle", cx=x, cy=y, r=radius, fill=f"var(--{color})")
        SubElement(circle, "title").text = escape_control_characters(tooltip)

    def draw_text(self, x: float, y: float, *lines: str, color: str = "ink", anchor: str = "start") -> None:
        """Draw `lines`, the first centered vertically on `y`; `anchor` is their SVG text-anchor at `x`."""
        text = self._add_element("text", x=x, y=y + 4, fill=f"var(--{color})", text_anchor=anchor)
        text.text = lines[0]
        for line in lines[1:]:
            SubElement(text, "tspan", x=_format_attribute(x), dy=str(LINE_HEIGHT)).text = line

    def draw_x_ticks(self, axis: Axis, start: float, end: float, y: float) -> list[float]:
        """Label as many ticks of `axis`, drawn from `start` to `end`, as fit at `y`. Return their x coordinates."""
        anchor_index = axis.ticks.index(0) if 0 in axis.ticks else len(axis.ticks) - 1
        for step in count(1):
            labels = []
            for tick in axis.ticks[anchor_index % step :: step]:
                x, text = axis.project(tick, start, end), axis.format_tick(tick)
                half_width = measure_text(text) / 2
                labels.append((min(max(x, half_width), WIDTH - half_width), half_width, text, x))
            if all(left[0] + left[1] + _MIN_TICK_GAP <= right[0] - right[1] for left, right in pairwise(labels)):
                break
        for center, _, text, _ in labels:
            self.draw_text(center, y, text, color="muted", anchor="middle")
        return [x for *_, x in labels]

    def render_svg(self, height: float, description: str) -> Markup:
        """Return the markup of the drawing, which is `height` pixels high; `description` is for screen readers."""
        size = {"viewBox": f"0 0 {WIDTH} {height:g}", "width": str(WIDTH), "height": f"{height:g}"}
        self._root.attrib |= size | {"font-size": str(FONT_SIZE), "aria-label": escape_control_characters(description)}
        return Markup(tostring(self._root, encoding="unicode"))

    def _add_element(self, tag: str, **attributes: object) -> Element:
        return SubElement(
            self._parent, tag, {name.replace("_", "-"): _format_attribute(value) for name, value in attributes.items()}
        )


def _format_attribute(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else str(value)
