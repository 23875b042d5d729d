"""Settings from a YAML file and from `key=value` words, and one-line reports of what is wrong with them."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import reduce
from itertools import starmap
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from sessionrank.errors import SessionRankError
from sessionrank.storage import is_remote, path_of

PATH_KEYS = (
    "data.path",
    "data.validation_path",
    "data.test_path",
    "data.qrels",
    "data.items",
    "data.cache",
    "train.init_from",
)
NAMES_OR_FOLDERS = ("model.encoder", "data.text_encoder")
MAX_FILE_BYTES = 1 << 20

Settings = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]
"""`key=value` words, or a dict with dotted keys or nested sections."""


def read_settings(path: Path) -> Settings:
    """Paths in the file are relative to it."""
    if not path.is_file():
        raise SessionRankError(f"{path}: no such job file")
    not_a_job = f"{path} is not a YAML mapping of job keys; to train on a log, pass data.path=FILE"
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SessionRankError(not_a_job)
    try:
        settings = OmegaConf.to_container(OmegaConf.load(io.StringIO(path.read_text("utf-8"))), resolve=False)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise SessionRankError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    except (OSError, UnicodeError, RecursionError):
        raise SessionRankError(not_a_job) from None
    if not isinstance(settings, dict) or (len(settings) == 1 and None in settings.values()):
        raise SessionRankError(not_a_job)
    return with_absolute_paths({str(key): value for key, value in settings.items() if value is not None}, path.parent)


def dotted(overrides: Overrides) -> dict[str, Any]:
    """`["a.b=1"]` and `{"a": {"b": 1}}` -> `{"a.b": 1}`. A word's value is YAML where it parses, and a path is text."""
    if isinstance(overrides, Mapping):
        return {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in _sections_flattened(overrides)}
    values: dict[str, Any] = {}
    for word in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = word.partition("=")
        if not equals or not all(key.split(".")) or key.count(".") > 8:
            raise SessionRankError(f"{word!r} is not of the form key=value")
        value: Any = text
        if key not in PATH_KEYS or text in ("", "null"):
            with suppress(yaml.YAMLError, ValueError, RecursionError):
                value = yaml.safe_load(text)
        values[key] = merged({key: values.pop(key, None)}, {key: value})[key]  # a later word comes later, and wins
    return values


def parse(overrides: Overrides) -> Settings:
    """As nested sections."""
    return reduce(merged, starmap(nested, dotted(overrides).items()), {})


def _sections_flattened(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        is_section = isinstance(value, Mapping) and "." not in key
        yield from ((f"{key}.{name}", inner) for name, inner in value.items()) if is_section else [(key, value)]


def nested(key: str, value: Any) -> Settings:
    first, dot, rest = key.partition(".")
    return {first: nested(rest, value) if dot else value}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def with_absolute_paths(settings: Mapping[str, Any], base: Path) -> Settings:
    result = dict(settings)
    for name in (*PATH_KEYS, *NAMES_OR_FOLDERS):
        section, _, key = name.partition(".")
        value = result[section].get(key) if isinstance(result.get(section), Mapping) else None
        if isinstance(value, str | Path):
            path = path_of(value if is_remote(value) or str(value).startswith(("~", "/")) else base / str(value))
            if name in PATH_KEYS or is_remote(path) or os.path.isdir(path):  # noqa: PTH112  (Path's raises for a long name)
                result[section] = {**result[section], key: str(path)}
    return result


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def dotted_keys(config: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in config.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from dotted_keys(field.annotation, f"{prefix}{name}.")


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    elsewhere = [choice for choice in choices if choice.rpartition(".")[2] == word.rpartition(".")[2]]
    nearest = get_close_matches(word.lower(), choices, 1, 0.85) or elsewhere or get_close_matches(word, choices, 1, 0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def explain(error: ValidationError, keys: Iterable[str], prefix: str = "") -> SessionRankError:
    """One line on the first fault. An unknown key comes first, since it often causes the others."""
    keys = list(keys)
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    place = [str(part) for part in faults[0]["loc"]]
    if faults[0]["type"] == "extra_forbidden":
        key = prefix + ".".join(place)
        return SessionRankError(f"unknown key {key}{suggestion(key, keys)}")
    while place and prefix + ".".join(place) not in keys:  # pydantic appends the branch of a union
        place.pop()
    key = prefix + ".".join(place)
    if key == "tune.space":
        key = ".".join(map(str, faults[0]["loc"][:4]))
    if faults[0]["type"] == "missing":
        return SessionRankError(f"{key} is required")
    same_key = (fault for fault in faults if [str(part) for part in fault["loc"][: len(place)]] == place)
    reasons = dict.fromkeys(fault["msg"].removeprefix("Value error, ").removeprefix("Input ") for fault in same_key)
    given = "" if isinstance(faults[0]["input"], Mapping) else f"={str(faults[0]['input'])[:60]!r}"
    return SessionRankError(f"{key}{given}: {', or '.join(list(reasons)[:3])}".removeprefix(": "))
