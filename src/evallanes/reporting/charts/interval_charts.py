"""Charts with one row per candidate or model."""

from collections.abc import Callable, Sequence

from markupsafe import Markup
from msgspec import Struct

from evallanes.common.text import escape_control_characters
from evallanes.reporting.charts.canvas import PERCENT_AXIS, WIDTH, Axis, Chart, SvgCanvas, build_linear_axis
from evallanes.reporting.charts.labels import LINE_HEIGHT, measure_text, wrap_text

MAX_ROWS = 100
_LEFT, _RIGHT = 5, WIDTH - 5
_TRACK_HEIGHT = 21
_NOTE_GAP = 10


class IntervalRow(Struct, frozen=True):
    """A value and its interval."""

    label: str
    value: float
    low: float
    high: float
    note: str
    """The text to the right of the row, such as "45 of 50"."""


_MarkRenderer = Callable[[SvgCanvas, Axis, float, IntervalRow], None]


def render_pass_rate_chart(rates: Sequence[IntervalRow]) -> Chart:
    """Render `rates` with their 95% intervals."""
    svg = _render_rows(rates, PERCENT_AXIS, _draw_interval, "Pass rate")
    return Chart("pass-rate", "Pass rate", _format_caption("With its 95% interval, clustered by task.", rates), svg)


def render_latency_chart(latencies: Sequence[IntervalRow]) -> Chart:
    """Render `latencies`, each from the median to the 95th percentile."""
    max_seconds = max(0.004, *(row.high for row in latencies))
    unit, units_per_second = ("ms", 1000) if max_seconds < 1 else ("s", 1)
    axis = build_linear_axis(0, max_seconds, lambda seconds: f"{seconds * units_per_second:g} {unit}")
    caption = _format_caption("From the median to the 95th percentile of scored trials.", latencies)
    return Chart("latency", "Latency", caption, _render_rows(latencies, axis, _draw_interval, "Latency"))


def render_fault_chart(survival_rates: Sequence[IntervalRow]) -> Chart:
    """Render `survival_rates` as bars."""

    def draw_bar(canvas: SvgCanvas, axis: Axis, y: float, row: IntervalRow) -> None:
        x = axis.project(row.value, _LEFT, _RIGHT)
        canvas.draw_rectangle(_LEFT, y - 4, _RIGHT - _LEFT, 8, "line")
        canvas.draw_rectangle(_LEFT, y - 4, x - _LEFT, 8, "pass")
        canvas.draw_rectangle(x, y - 4, _RIGHT - x, 8, "fail", opacity=0.3)

    caption = _format_caption("A fault is survived when every trial that it applies to passes.", survival_rates)
    return Chart(
        "faults",
        "Faults survived",
        caption,
        _render_rows(survival_rates, PERCENT_AXIS, draw_bar, "Faults survived"),
    )


def render_difference_chart(differences: Sequence[IntervalRow], margin: float, measure: str = "pass rate") -> Chart:
    """Render `differences` (challenger minus baseline in `measure`, as fractions) against `margin`."""
    margin = -abs(margin)
    axis_limit = max(-margin * 1.5, 0.02, *(abs(end) for row in differences for end in (row.low, row.high)))
    axis = build_linear_axis(-axis_limit, axis_limit, lambda fraction: f"{fraction * 100:+g}" if fraction else "0")
    margin_x, zero_x = (axis.project(value, _LEFT, _RIGHT) for value in (margin, 0))

    def draw_difference(canvas: SvgCanvas, axis: Axis, y: float, row: IntervalRow) -> None:
        canvas.draw_rectangle(_LEFT, y - 7, margin_x - _LEFT, 14, "fail", opacity=0.15)
        canvas.draw_line(margin_x, y - 7, margin_x, y + 7, "fail", 1.5)
        canvas.draw_line(zero_x, y - 7, zero_x, y + 7, "muted", 1)
        _draw_interval(canvas, axis, y, row)

    caption = f"In points of {measure}. To pass, the interval must not overlap the shaded area beyond the margin."
    svg = _render_rows(differences, axis, draw_difference, f"Difference in {measure}")
    return Chart("difference", "Challenger minus baseline", caption, svg)


def _format_caption(caption: str, rows: Sequence[IntervalRow]) -> str:
    return caption if len(rows) <= MAX_ROWS else f"{caption} The first {MAX_ROWS} of {len(rows):,}."


def _draw_interval(canvas: SvgCanvas, axis: Axis, y: float, row: IntervalRow) -> None:
    low_x, high_x, x = (axis.project(value, _LEFT, _RIGHT) for value in (row.low, row.high, row.value))
    canvas.draw_line(low_x, y, high_x, y, "accent", 6, opacity=0.3, stroke_linecap="round")
    canvas.draw_point(x, y, "accent", f"{row.label}: {row.note}")


def _draw_label_and_note(canvas: SvgCanvas, y: float, row: IntervalRow) -> float:
    """Draw the label of `row` at the left and its note at the right, from `y`. Return the y of their last line."""
    lines = wrap_text(escape_control_characters(row.label), WIDTH)
    canvas.draw_text(0, y, *lines)
    if measure_text("".join(lines)) + _NOTE_GAP + measure_text(row.note) > WIDTH:
        y += LINE_HEIGHT * len(lines)
    note_lines = wrap_text(row.note, WIDTH)
    canvas.draw_text(WIDTH, y, *note_lines, color="muted", anchor="end")
    return y + LINE_HEIGHT * (len(note_lines) - 1)


def _render_rows(rows: Sequence[IntervalRow], axis: Axis, draw_marks: _MarkRenderer, title: str) -> Markup:
    """Draw each label above its track, where it has the chart's full width."""
    rows, canvas, y = rows[:MAX_ROWS], SvgCanvas(), LINE_HEIGHT / 2 + 1
    for row in rows:
        canvas.start_group(row.label)
        y = _draw_label_and_note(canvas, y, row) + LINE_HEIGHT
        canvas.draw_line(_LEFT, y, _RIGHT, y, "line")
        draw_marks(canvas, axis, y, row)
        y += _TRACK_HEIGHT
    canvas.start_group(None)
    for x in canvas.draw_x_ticks(axis, _LEFT, _RIGHT, y + 2):
        canvas.draw_line(x, y - 11, x, y - 7, "muted", 1)
    return canvas.render_svg(y + 12, f"{title}. " + "; ".join(f"{row.label}: {row.note}" for row in rows))
