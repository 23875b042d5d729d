"""Metrics as a table for a terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

_SHOWN = ("hr@20", "mrr@20", "hr@10", "mrr@10", "ndcg@10", "ndcg@3", "map", "mrr", "rmse")


def metrics_table(part: str, figures: Mapping[str, Any]) -> Table:
    """The main metrics of each system, the first with its 95% interval. All but RMSE are in percent."""
    names = [name for name in _SHOWN if name in figures["systems"]["final"]]
    table = Table(
        "system", box=box.SIMPLE_HEAD, title=f"{part}: {figures['examples']:,} examples", title_justify="left"
    )
    for heading in (names[0], "95% interval", *names[1:]):
        table.add_column(heading, justify="right")
    for system, values in figures["systems"].items():
        first, *others = (_show(name, values.get(name)) for name in names)
        interval = " to ".join(_show(names[0], bound) for bound in figures["intervals"][system].get(names[0], ()))
        table.add_row(system, first, interval, *others)
    return table


def _show(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.4f}" if name == "rmse" else f"{100 * value:.2f}"
