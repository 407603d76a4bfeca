"""Charts of pass rate against cost or run number."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import combinations, pairwise
from math import dist

from msgspec import Struct

from evallanes.common.text import escape_control_characters
from evallanes.reporting.charts.canvas import PERCENT_AXIS, WIDTH, Axis, Chart, SvgCanvas, build_linear_axis
from evallanes.reporting.charts.interval_charts import MAX_ROWS
from evallanes.reporting.charts.labels import LINE_HEIGHT, Box, position_labels, wrap_text

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, WIDTH - 8, 18, 188
_TICK_Y = _BOTTOM + 16
_LABEL_BOUNDS = Box((_LEFT + WIDTH) / 2, (_BOTTOM + 8) / 2, WIDTH - _LEFT, _BOTTOM + 8)
_ADJACENT_DISTANCE = 6
_CLUSTER_RADIUS = 8
_LEGEND_INDENT = 28


class CostPoint(Struct, frozen=True):
    """One candidate or model in the cost chart."""

    label: str
    usd: float
    """The cost of one trial or interaction."""
    pass_rate: float


class TrendPoint(Struct, frozen=True):
    """One run in the trend chart."""

    label: str
    pass_rate: float | None
    note: str
    has_alert: bool = False
    starts_bundle: bool = False


def _create_plot(x_axis: Axis) -> SvgCanvas:
    """Return a canvas with `x_axis` and a vertical axis of pass rates."""
    canvas = SvgCanvas()
    for tick in PERCENT_AXIS.ticks:
        y = _project_pass_rate(tick)
        canvas.draw_line(_LEFT, y, _RIGHT, y, "line", 1)
        canvas.draw_text(_LEFT - 7, y, PERCENT_AXIS.format_tick(tick), color="muted", anchor="end")
    for x in canvas.draw_x_ticks(x_axis, _LEFT, _RIGHT, _TICK_Y):
        canvas.draw_line(x, _BOTTOM, x, _BOTTOM + 4, "muted", 1)
    return canvas


def _project_pass_rate(pass_rate: float) -> float:
    return PERCENT_AXIS.project(pass_rate, _BOTTOM, _TOP)


def render_cost_chart(points: Sequence[CostPoint], unit: str = "trial") -> Chart:
    """Render `points` as a scatter plot; `unit` names what each cost is for.

    If the names do not fit beside their points, the points are numbered and a legend lists the names.
    """
    caption = "Up and to the left is better. Unknown costs are omitted."
    if len(points) > MAX_ROWS:
        caption += f" The best {MAX_ROWS} of {len(points):,}."
    points = sorted(points, key=lambda point: (-point.pass_rate, point.usd))[:MAX_ROWS]
    max_usd = max(1e-9, *(point.usd for point in points))
    unit_count = 1000 if max_usd < 0.1 else 1
    unit_label = f"1,000 {unit}s" if unit_count > 1 else unit
    axis = build_linear_axis(0, max_usd * unit_count * 1.05, _format_usd)
    canvas, y = _create_plot(axis), _TICK_Y + LINE_HEIGHT + 2.0
    canvas.draw_text((_LEFT + _RIGHT) / 2, y, f"agent spend per {unit_label}", color="muted", anchor="middle")
    centers = [
        (axis.project(point.usd * unit_count, _LEFT, _RIGHT), _project_pass_rate(point.pass_rate)) for point in points
    ]
    notes = [f"{point.pass_rate:.0%} at {_format_usd(point.usd * unit_count)}" for point in points]
    names = [escape_control_characters(point.label) for point in points]
    boxes = position_labels(centers, names, _LABEL_BOUNDS, _ADJACENT_DISTANCE) if _are_separate(centers) else None
    if boxes is None:
        y = _draw_numbers_and_legend(canvas, centers, names, y + 6)
    for index, point in enumerate(points):
        canvas.start_group(point.label)
        canvas.draw_point(*centers[index], "accent", f"{point.label}: {notes[index]}")
        if boxes:
            _draw_point_label(canvas, centers[index], boxes[index], names[index])
    description = "; ".join(
        f"{point.label}: {note} per {unit_label}" for point, note in zip(points, notes, strict=True)
    )
    svg = canvas.render_svg(y + 10, f"Cost against pass rate. {description}")
    return Chart("cost", "Cost against pass rate", caption, svg)


def _format_usd(usd: float) -> str:
    """Format `usd` with three significant digits and no exponent."""
    return f"${Decimal(f'{usd:.3g}'):,f}"


def _are_separate(centers: Sequence[tuple[float, float]]) -> bool:
    """Return whether `centers` are far enough apart for an adjacent name to be unambiguous."""
    return all(dist(first, second) > LINE_HEIGHT for first, second in combinations(centers, 2))


def _draw_numbers_and_legend(
    canvas: SvgCanvas, centers: Sequence[tuple[float, float]], names: Sequence[str], y: float
) -> float:
    """Number the points at `centers`, and list their `names` below `y`. Return the y of the legend's last line.

    Points that overlap get consecutive numbers and share one label, such as "1-4".
    """
    clusters: dict[tuple[float, float], list[str]] = {}
    for center, name in zip(centers, names, strict=True):
        cluster_center = next((other for other in clusters if dist(center, other) < _CLUSTER_RADIUS), center)
        clusters.setdefault(cluster_center, []).append(name)
    labels, number = [], 0
    for cluster in clusters.values():
        labels.append(f"{number + 1}-{number + len(cluster)}" if len(cluster) > 1 else str(number + 1))
        for name in cluster:
            number += 1
            lines = wrap_text(name, WIDTH - _LEGEND_INDENT)
            canvas.start_group(name)
            canvas.draw_text(_LEGEND_INDENT - 5, y + LINE_HEIGHT + 3, str(number), color="muted", anchor="end")
            canvas.draw_text(_LEGEND_INDENT, y + LINE_HEIGHT + 3, *lines)
            y += LINE_HEIGHT * len(lines) + 3
    canvas.start_group(None)
    boxes = position_labels(list(clusters), labels, _LABEL_BOUNDS, WIDTH) or []
    for center, box, label in zip(clusters, boxes, labels, strict=False):
        _draw_point_label(canvas, center, box, label)
    return y


def _draw_point_label(canvas: SvgCanvas, center: tuple[float, float], box: Box, label: str) -> None:
    """Draw `label` in `box`, with a line to the point at `center` unless they are adjacent."""
    x, y = center
    edge_x = min(max(x, box.x - box.width / 2), box.x + box.width / 2)
    edge_y = min(max(y, box.y - box.height / 2), box.y + box.height / 2)
    if dist(center, (edge_x, edge_y)) > _ADJACENT_DISTANCE + 1:
        canvas.draw_line(x, y, edge_x, edge_y, "muted", 0.5)
    canvas.draw_text(box.x, box.y, label, anchor="middle")


def render_trend_chart(points: Sequence[TrendPoint], title: str = "Trend") -> Chart:
    """Render `points` as a line chart named `title`, oldest first."""
    axis = Axis(0.5, len(points) + 0.5, lambda position: points[int(position) - 1].label, range(1, len(points) + 1))
    canvas = _create_plot(axis)
    x_values = [axis.project(position, _LEFT, _RIGHT) for position in axis.ticks]
    for (previous, previous_x), (point, x) in pairwise(zip(points, x_values, strict=True)):
        if point.starts_bundle:
            boundary_x = (previous_x + x) / 2
            canvas.draw_line(boundary_x, _TOP, boundary_x, _BOTTOM, "muted", 1, stroke_dasharray="3 3")
        elif previous.pass_rate is not None and point.pass_rate is not None:
            previous_y, y = _project_pass_rate(previous.pass_rate), _project_pass_rate(point.pass_rate)
            canvas.draw_line(previous_x, previous_y, x, y, "accent")
    for point, x in zip(points, x_values, strict=True):
        if point.pass_rate is not None:
            y = _project_pass_rate(point.pass_rate)
            canvas.draw_point(x, y, "fail" if point.has_alert else "accent", f"{point.label}: {point.note}", 3.5)
            if point.has_alert:
                canvas.draw_text(x, y + (14 if point.pass_rate > 0.2 else -14), "▲", color="fail", anchor="middle")

    caption = "Pass rate by run."
    if any(point.has_alert for point in points):
        caption += " ▲ marks an alert."
    if any(point.starts_bundle for point in points[1:]):
        caption += " A dashed line marks a change of bundle: runs across it are not comparable."
    description = "; ".join(f"{point.label}: {point.note}" for point in points)
    svg = canvas.render_svg(_TICK_Y + 10, f"Pass rate by run. {description}")
    return Chart("trend", title, caption, svg)
