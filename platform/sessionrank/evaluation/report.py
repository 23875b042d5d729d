"""`report.html`: one page, with no script and nothing to fetch, made from `metrics.json` alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from sessionrank import storage
from sessionrank.config.settings import flattened
from sessionrank.evaluation.charts import HEIGHT, WIDTH, chart
from sessionrank.evaluation.table import main_metrics, show

REPORT = "report.html"
_SYMBOLS = {"model.interest_weight": "λ", "model.contrastive_weight": "ω", "model.layers": "Depth"}
_INPUTS = ("logs", "item_table")
_SLICES = {
    "short": "Up to 5 clicks so far",
    "long": "More than 5 clicks",
    "repeat": "Target already in the session",
    "new": "Target new to the session",
    "popular": "Target among the top fifth of items",
    "rare": "Rarer or unknown target",
    "cold": "Target in no training session",
    "first": "A session's first query",
    "later": "Later queries",
}


def write_report(folder: Path, metrics: Mapping[str, Any], job: Mapping[str, Any]) -> None:
    part = next((part for part in ("test", "validation") if metrics.get(part)), None)
    figures, data = metrics[part] if part else {}, metrics.get("data") or {}
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = pages.get_template("report.html.jinja").render(
        title=folder.name,
        metrics=metrics,
        job=dict(flattened(job)),
        part=part,
        figures=figures,
        names=main_metrics(figures["systems"]["final"]) if part else [],
        reading={name: dict(flattened(log)) for name, log in data.get("logs", {}).items()},
        parts={name: counts for name, counts in data.items() if name not in _INPUTS and isinstance(counts, dict)},
        item_table=dict(flattened(data.get("item_table", {}))),
        learning=list(_learning_curves(metrics.get("training") or {})),
        tuning=list(_tuning_charts(metrics["tune"])) if metrics.get("tune") else [],
        slice_names=_SLICES,
        show=show,
        size=(WIDTH, HEIGHT),
    )
    with storage.publishing(folder / REPORT) as draft:
        draft.write_text(page, "utf-8", "replace")


def _learning_curves(training: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    histories = [run["history"] for run in (training, *training.get("folds", {}).values()) if run.get("history")]
    for key, title, factor in (("loss", "Training loss", 1), ("score", f"Validation {training.get('metric')}, %", 100)):
        series = [[(e["epoch"], factor * e[key]) for e in history if e[key] is not None] for history in histories]
        if any(series):
            yield chart(title, "epoch", [("line", points) for points in series])


def _tuning_charts(tune: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    best, title = tune["best"]["number"], f"Validation {tune['metric']}, %"
    scored = [trial for trial in tune["trials"] if trial["score"] is not None]
    scored.sort(key=lambda trial: (trial["number"] == best, trial["status"] == "completed"))  # later is on top
    styles = ["winner" if t["number"] == best else "default" if not t["number"] else t["status"] for t in scored]
    for key in tune["best"]["config"]:
        series = [(style, [(t["config"][key], 100 * t["score"])]) for style, t in zip(styles, scored, strict=True)]
        yield chart(title, f"{_SYMBOLS[key]} ({key})" if key in _SYMBOLS else key, series)
    curves = [[(int(point["step"]), 100 * point["score"]) for point in trial["curve"]] for trial in scored]
    if any(curves):
        yield chart(title, "step", [(f"line {style}", curve) for style, curve in zip(styles, curves, strict=True)])
