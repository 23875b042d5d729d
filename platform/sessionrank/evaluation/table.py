"""Metrics and comparisons as tables."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_SHOWN = ("hr@20", "mrr@20", "hr@10", "mrr@10", "ndcg@10", "ndcg@3", "map", "mrr", "rmse")
TESTED_NOTE = " These figures are of the model in tested/. The one in model/ has since learnt the test period too."


def main_metrics(known: Collection[str]) -> list[str]:
    """The usual ones, and those at cut-offs that the job asked for."""
    family = ("hr", "mrr") if "hr@20" in known else ("ndcg",)
    usual = ("5", "10", "20") if "hr@20" in known else ("1", "3", "5", "10")
    asked = [name for name in known if "@" in name and name.split("@")[0] in family and name.split("@")[1] not in usual]
    return [*(name for name in _SHOWN if name in known), *asked]


def metrics_text(metrics: Mapping[str, Any]) -> str:
    """The test figures, or else validation's, and what is served."""
    console = Console(file=(text := io.StringIO()), markup=False, width=200, force_jupyter=False, force_terminal=False)
    if part := next((part for part in ("test", "validation") if metrics.get(part)), None):
        console.print(metrics_table(part, metrics[part]))
    tested = TESTED_NOTE if metrics.get("tested_model") == "tested" else ""
    return (
        "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())
        + f"`final` is {metrics['served']}.{tested}"
        + "".join(f"\n{sentence}" for sentence in metrics.get("why", ()))
    )


def metrics_table(part: str, figures: Mapping[str, Any]) -> Table:
    """The main metrics of each system, the first with its 95% interval. All but RMSE are in percent."""
    names = main_metrics(figures["systems"]["final"])
    table = Table(
        "system", box=box.SIMPLE_HEAD, title=f"{part}: {figures['examples']:,} examples", title_justify="left"
    )
    for heading in (names[0], "95% interval", *names[1:]):
        table.add_column(heading, justify="right")
    for system, values in figures["systems"].items():
        first, *others = (show(name, values.get(name)) for name in names)
        interval = " to ".join(show(names[0], bound) for bound in figures["intervals"][system].get(names[0], ()))
        table.add_row(system, first, interval, *others)
    return table


def show(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.4f}" if name.startswith(("rmse", "rs_")) or name == "coverage" else f"{100 * value:.2f}"


def comparison_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Fractions, in full. A name that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({**row, "run": re.sub(r"^(?=\s*[-=+@]|[\t\r])", "'", row["run"])} for row in rows)
    return text.getvalue()


def comparison_text(rows: Sequence[Mapping[str, Any]], markdown: bool) -> str:
    """A line for each run. A star marks an adjusted p-value below 0.05."""
    names = list(dict.fromkeys(row["metric"] for row in rows))
    lines = [["run", *(heading for name in names for heading in (name, "95% interval", "difference", "p"))]]
    for row in rows:
        name, p, difference = row["metric"], row["p_value"], row["difference"]
        if name == names[0]:
            run = "".join(filter(str.isprintable, row["run"]))
            lines.append([re.sub(r"([][\\`*_<>|&!~#$])", r"\\\1", run) if markdown else run])
        lines[-1] += [
            show(name, row["value"]),
            f"{show(name, row['low'])} to {show(name, row['high'])}",
            "" if difference is None else "+" * (difference >= 0) + show(name, difference),
            "" if p is None else ("< 0.001" if p < 0.001 else f"{p:.3f}") + " *" * (p < 0.05),
        ]
    if markdown:
        lines.insert(1, ["---"] + ["--:"] * (len(lines[0]) - 1))
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "".join("  ".join(line).rstrip() + "\n" for line in padded)
