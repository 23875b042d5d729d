"""Prints docs/job-keys.md from the types of the job. `make docs` runs it."""

import json

from pydantic import BaseModel

from sessionrank.config.job import SECTIONS
from sessionrank.config.sections import EvaluationConfig, RerankConfig, TrackingConfig, TrainConfig
from sessionrank.config.tune import TuneConfig
from sessionrank_models.registry import built_in

INTRODUCTION = """\
# Job keys

A job is a YAML file, `key=value` words, or both; the words win. Only `data.path` is required. Paths in a file are
relative to the file, and on the command line to the current folder. An unknown key is an error that suggests
the nearest one. `task` is `recommend` (the default), `search` or `rerank`.

`make docs` writes this page from the types."""


def described(config, name):
    fields = (getattr(base, "model_fields", {}).get(name) for base in config.__mro__)
    return next((field.description for field in fields if field and field.description), None)


def rows(config, prefix, leave_out=()):
    for name, field in config.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        elif name not in leave_out and (description := described(config, name)):
            default = "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
            yield f"| `{prefix}{name}` | {default} | {' '.join(description.split())} |"


def section(title, *lines):
    return "\n".join([f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *lines])


def models(configs):
    """A model that is another with keys added or defaults changed is listed by those."""
    shown = {}
    for config in configs:
        name, keys = config().name, list(rows(config, "model."))
        known = {line: owner for owner, lines in reversed(shown.items()) for line in lines}
        shared = [line for line in keys if line in known]
        shown[name] = own = [line for line in keys if line not in known]
        names = ", ".join(f"`{line.split('`')[1].removeprefix('model.')}`" for line in shared)
        notes = [f"As above: {names}."] * bool(shared) + ["It has no keys."] * (not keys)
        notes += [f"`tune.trials=N` alone tries `{json.dumps(config.SPACE)}`."] * bool(config.SPACE)
        title = f"`model.name: {name}`"
        yield "\n\n".join(["#" + section(title, *own) if own else f"### {title}", *notes])


def page():
    parts = [INTRODUCTION]
    for name, sections in SECTIONS.items():
        own = rows(sections["rerank"], "rerank.", RerankConfig.model_fields)
        parts.append(section(f"`task: {name}`", *rows(sections["data"], "data."), *own))
        parts += models(built_in(name).values())
    parts.append(section("Training (`rerank` jobs take only the seed)", *rows(TrainConfig, "train.")))
    reporting = [*rows(EvaluationConfig, "evaluation."), *rows(TrackingConfig, "tracking.")]
    parts.append(section("Evaluation and tracking", *reporting))
    parts.append(section("Tuning", *rows(TuneConfig, "tune.")))
    parts.append(section("The ELM, in every task", *rows(RerankConfig, "rerank.")))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
