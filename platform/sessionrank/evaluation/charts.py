"""Where the marks of the report's charts go. The template draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

WIDTH, HEIGHT = 300, 150


@dataclass(frozen=True)
class Axis:
    places: list[float]
    """Of each value, from 0 to 1."""
    ticks: list[tuple[float, str]]

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Axis":
        """Numbers over two powers of ten or more get a logarithmic scale, and anything else evenly spaced names."""
        if any(type(value) not in (int, float) for value in values) or len(set(values)) == 1:
            names = sorted({_label(value) for value in values})
            place = {name: (at + 0.5) / len(names) for at, name in enumerate(names)}
            return cls([place[_label(value)] for value in values], [(at, name) for name, at in place.items()])
        low, high = min(values), max(values)
        logarithmic = low > 0 and high >= 100 * low
        scale = math.log10 if logarithmic else float
        if logarithmic:
            ticks = [10.0**power for power in range(math.ceil(scale(low)), math.floor(scale(high)) + 1)]
        else:
            unit = 10.0 ** math.floor(math.log10((high - low) / 5))
            step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= high - low)
            step = max(step, 1) if all(type(value) is int for value in values) else step
            ticks = [step * number for number in range(math.ceil(low / step), math.floor(high / step) + 1)]

        def at(value: float) -> float:
            return 0.04 + 0.92 * (scale(value) - scale(low)) / (scale(high) - scale(low))

        return cls([at(value) for value in values], [(at(tick), _label(tick)) for tick in ticks])


def _label(value: Any) -> str:
    return f"{value:.4g}" if type(value) is float else str(value)[:20]


def chart(title: str, across: str, series: Sequence[tuple[str, Sequence[tuple[Any, float]]]]) -> dict[str, Any]:
    """Each series is its style and its points, in pixels from the top left."""
    points = [point for _, own in series for point in own]
    x, y = Axis.of([point[0] for point in points]), Axis.of([float(point[1]) for point in points])
    placed = iter([(round(WIDTH * a, 1), round(HEIGHT * (1 - b), 1)) for a, b in zip(x.places, y.places, strict=True)])
    return {
        "title": title,
        "across": across,
        "series": [(style, [next(placed) for _ in own]) for style, own in series],
        "x_ticks": [(round(WIDTH * at, 1), label) for at, label in x.ticks],
        "y_ticks": [(round(HEIGHT * (1 - at), 1), label) for at, label in y.ticks],
    }
