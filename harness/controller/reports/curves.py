"""Lays loss curves over each other, as coordinates for an SVG."""

from dataclasses import dataclass

from harness.protocol.results import CellResult

WIDTH, HEIGHT = 720, 240
LEFT, RIGHT, TOP, BOTTOM = 64, 708, 12, 208
_MOST_POINTS = 400


@dataclass(frozen=True)
class Chart:
    curves: list[tuple[CellResult, str]]  # each cell with its polyline's points
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(cells: list[CellResult]) -> Chart | None:
    series = [(cell, points) for cell in cells if (points := _points(cell))]
    if not series:
        return None
    steps, losses = zip(*(point for _, points in series for point in points), strict=True)
    first, last, low, high = min(steps), max(steps), min(losses), max(losses)

    def x(step: float) -> float:
        return round(LEFT + (step - first) / (last - first or 1) * (RIGHT - LEFT), 1)

    def y(loss: float) -> float:
        return round(BOTTOM - (loss - low) / (high - low or 1) * (BOTTOM - TOP), 1)

    # The last point twice, so that a curve of one step shows as a dot.
    curves = [(cell, " ".join(f"{x(s)},{y(v)}" for s, v in [*points, points[-1]])) for cell, points in series]
    marked_steps = sorted({round(first + (last - first) * part / 5) for part in range(6)})
    marked_losses = sorted({low + (high - low) * part / 4 for part in range(5)})
    return Chart(curves, [(x(s), str(s)) for s in marked_steps], [(y(v), f"{v:.5g}") for v in marked_losses])


def _points(cell: CellResult) -> list[tuple[int, float]]:
    losses = cell.metrics["loss"]
    steps = cell.metrics.get("step") or range(1, len(losses) + 1)
    finite = [(step, loss) for step, loss in zip(steps, losses, strict=False) if loss is not None]
    return finite[:: len(finite) // _MOST_POINTS + 1]
