"""Prints docs/job-keys.md from the types of the job. `make docs` runs it."""

import json

from pydantic import BaseModel

from sessionrank.job.config import RerankConfig, TrainConfig
from sessionrank.tasks import get_task

INTRODUCTION = """\
# Job keys

A job is a YAML file, `key=value` words, or both; the words win. Only `data.path` is required. Paths in a file are
relative to the file, and on the command line to the current folder. An unknown key is an error that suggests
the nearest one. `task` is `recommend` (the default), `search` or `rerank`.

`make docs` writes this page from the types."""


def rows(config, prefix, leave_out=()):
    for name, field in config.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        elif name not in leave_out and field.description:
            default = "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
            yield f"| `{prefix}{name}` | {default} | {' '.join(field.description.split())} |"


def section(title, *lines):
    return "\n".join([f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *lines])


def page():
    parts = [INTRODUCTION]
    for name in ("recommend", "search", "rerank"):
        task = get_task(name)
        own = rows(task.rerank, "rerank.", RerankConfig.model_fields)
        parts.append(section(f"`task: {name}`", *rows(task.data, "data."), *own))
        for model in task.models:
            title, keys = f"`model.name: {model().name}`", list(rows(model, "model."))
            parts.append("#" + section(title, *keys) if keys else f"### {title}\n\nIt has no keys.")
    parts.append(section("Training (`rerank` jobs take only the seed)", *rows(TrainConfig, "train.")))
    parts.append(section("The ELM, in every task", *rows(RerankConfig, "rerank.")))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
