"""A `rerank` job's lists, divided into training, validation and test parts."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from sessionrank.data.lists.labelled import Labelled
from sessionrank.data.lists.letor import QUERY_SUFFIXES, is_letor, read_letor, sizes_file
from sessionrank.data.lists.movielens import movielens_files, read_movielens
from sessionrank.data.lists.table import read_table
from sessionrank.data.logs.files import find_files
from sessionrank.errors import SessionRankError
from sessionrank.storage import path_of
from sessionrank.tasks.rerank.config import ListData
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.ratings import Movies, Ratings, lists_between

SNAPSHOTS = 16
"""The training period of ratings is cut into this many stretches. The first only gives statistics."""


@dataclass(frozen=True)
class Split:
    train: Labelled
    validation: Labelled
    test: Labelled | None
    trained_until: float | None = None
    """For ratings, the time at which the validation period ends."""


def input_files(path: str) -> list[Path]:
    """Every file that reading `path` depends on."""
    return movielens_files(path) or [
        path_of(name) for file in _list_files(path) for name in (file, sizes_file(file)) if name
    ]


def read_parts(path: str, data: ListData) -> list[Labelled]:
    """The lists of each file, all with the same features."""
    files = _list_files(path)
    parts = [read_letor(file) if is_letor(file) else read_table(file, data.columns) for file in files]
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    if not names:
        raise SessionRankError(f"{path} has no features")
    groups, counts = np.unique(np.concatenate([part.groups for part in parts]), return_counts=True)
    if counts.max() > 1:
        raise SessionRankError(f"{path}: the query {groups[counts.argmax()]!r} stands in more than one file")
    return [part.with_features(names, file) for part, file in zip(parts, files, strict=True)]


def read_splits(data: ListData) -> list[Split]:
    """One split or, with folds, one for each fold and a last one, with no test part, for the saved model."""
    if movielens_files(data.path):
        return [_split_ratings(data)]
    parts = read_parts(data.path, data)
    if data.folds:
        return _folds(parts, data.folds, data.path)
    rest, held = Labelled.concat(parts), {}
    total = len(rest)
    for name, path, share in (
        ("test", data.test_path, data.test_fraction),
        ("validation", data.validation_path, data.validation_fraction),
    ):
        if path:
            held[name] = Labelled.concat(read_parts(path, data)).with_features(rest.names, path)
        elif share:
            cut = len(rest) - int(np.ceil(total * share))
            if cut < 1:
                raise SessionRankError(f"{data.path} has too few lists to split: {total}")
            rest, held[name] = rest.take(np.arange(cut)), rest.take(np.arange(cut, len(rest)))
    return [Split(rest, held["validation"], held.get("test"))]


def later_ratings(data: ListData, start: float) -> Labelled:
    """The lists of a MovieLens folder from `start` on."""
    ratings, movies, users = read_movielens(data.path)
    if not ratings.time[0] < start <= ratings.time[-1]:
        raise SessionRankError(
            f"{data.path} needs ratings from both before and after the model's training period ended"
        )
    return _rating_lists((start, np.inf), ratings, movies, users, data.list_size)


def _list_files(path: str) -> list[str]:
    if files := [file for file in find_files(path) if not file.endswith(QUERY_SUFFIXES)]:
        return files
    raise SessionRankError(f"{path} holds no file of lists")


def _folds(parts: list[Labelled], folds: int, path: str) -> list[Split]:
    """LETOR's rotation: fold 1 trains on the first parts, validates on the last but one and tests on the last."""
    if len(parts) != folds:
        whole = Labelled.concat(parts)
        if len(whole) < folds:
            raise SessionRankError(f"{path} has too few lists for {folds} folds: {len(whole)}")
        parts = [whole.take(lists) for lists in np.array_split(np.arange(len(whole)), folds)]
    turns = [parts[fold:] + parts[:fold] for fold in range(folds)]
    splits = [Split(Labelled.concat(turn[:-2]), turn[-2], turn[-1]) for turn in turns]
    return [*splits, Split(Labelled.concat(parts[:-1]), parts[-1], None)]


def _split_ratings(data: ListData) -> Split:
    from sessionrank.cluster.datasets import Pieces

    if data.folds or data.validation_path or data.test_path:
        raise SessionRankError("ratings are split by time, so data.folds, validation_path and test_path do not apply")
    ratings, movies, users = read_movielens(data.path)
    test_from = 1 - data.test_fraction
    shares = [*np.linspace(0, test_from - data.validation_fraction, SNAPSHOTS + 1)[1:], test_from]
    *training, test_start = np.append(ratings.time, np.inf)[np.round(np.array(shares) * len(ratings.time)).astype(int)]
    moments = [moment for moment in np.unique(training) if moment > ratings.time[0]]
    if len(moments) < 2 or moments[-1] >= test_start or (data.test_fraction and test_start == np.inf):
        raise SessionRankError(f"{data.path} has too few different times to split its ratings by")
    stretches = list(pairwise([*moments, test_start, *([np.inf] if data.test_fraction else [])]))
    build = partial(_rating_lists, ratings=ratings, movies=movies, users=users, size=data.list_size)
    parts = list(Pieces.of(stretches).map(build))
    test = parts.pop() if data.test_fraction else None
    return Split(Labelled.concat(parts[:-1]), parts[-1], test, float(min(test_start, ratings.time[-1] + 1)))


def _rating_lists(stretch: tuple[float, float], ratings: Ratings, movies: Movies, users: Array, size: int) -> Labelled:
    lists, names, owners = lists_between(ratings, movies, *stretch, size)
    return Labelled(lists, names, users[owners])
