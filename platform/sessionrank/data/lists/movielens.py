"""A GroupLens folder or zip archive: ratings, movies and, if they are there, tags."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.click_log import TableOptions
from sessionrank.data.tables.cells import as_text
from sessionrank.data.tables.files import list_files
from sessionrank.data.tables.messages import show
from sessionrank.data.tables.numbers import to_numbers
from sessionrank.data.tables.rows import filled_blocks, open_rows
from sessionrank.data.tables.source import plain_name
from sessionrank.data.tables.streams import File
from sessionrank.errors import SessionRankError
from sessionrank.storage import path_of, reach
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.rerank.ratings import Movies, Ratings

_EDITIONS = (("ratings.csv", "movies.csv", "tags.csv"), ("ratings.dat", "movies.dat", "tags.dat"), ("u.data", "u.item"))
_GENRES_100K = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *("Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western"),
)
_RATINGS, _TAGS = ("userId", "movieId", "rating", "timestamp"), ("userId", "movieId", "tag", "timestamp")
_LAYOUTS = {
    "ratings.dat": _RATINGS,
    "movies.dat": ("movieId", "title", "genres"),
    "tags.dat": _TAGS,
    "u.data": _RATINGS,
    "u.item": ("movieId", "title", "release", "video", "url", *_GENRES_100K),
}
"""The files of 100K, 1M and 10M have no header and no quoting, and GroupLens wrote them in Latin-1."""


def movielens_files(path: str) -> list[Path]:
    """Empty if `path` is not such a folder or archive."""
    return list(dict.fromkeys(path_of(file.path) for file in _find(path, TableOptions())))


def read_movielens(path: str, options: TableOptions | None = None) -> tuple[Ratings, Movies, Array]:
    """The ratings in time order, the movies, and each user's id."""
    ratings_file, movies_file, *tags_file = _find(path, options or TableOptions())
    flags = _GENRES_100K if _name(movies_file) == "u.item" else ()
    movies = _read(movies_file, text=("movieId", "title", *(flags or ["genres"])))
    ratings = _read(ratings_file, text=("userId", "movieId"), numbers=("rating", "timestamp")).sort_by("timestamp")
    rated = pc.index_in(ratings["movieId"], movies["movieId"].combine_chunks())
    if rated.null_count:
        absent = ratings["movieId"].filter(rated.is_null())[0].as_py()
        raise SessionRankError(f"{ratings_file} rates the movie {show(absent)}, which {_name(movies_file)} lacks")
    users = ratings["userId"].combine_chunks().dictionary_encode()

    if flags:
        genres = pa.array([[genre for genre in flags if movie[genre] == "1"] for movie in movies.to_pylist()])
    else:
        genres = pc.split_pattern(movies["genres"].combine_chunks(), "|")
    genre_codes = pc.list_flatten(genres).dictionary_encode()
    years = pc.struct_field(pc.extract_regex(movies["title"], r"\((?P<year>[0-9]{4})\)(?: \(V\))?$"), 0).cast(
        pa.float64()
    )
    tag_movie, tag, tag_time = _tags(tags_file[0], movies["movieId"]) if tags_file else np.empty((3, 0), np.int64)
    return (
        Ratings(
            users.indices.to_numpy(), rated.to_numpy(), ratings["rating"].to_numpy(), ratings["timestamp"].to_numpy()
        ),
        Movies(
            years.to_numpy(),
            Ragged.from_lengths(pc.list_value_length(genres).to_numpy(), genre_codes.indices.to_numpy()),
            tuple(genre_codes.dictionary.to_pylist()),
            tag_movie,
            tag,
            tag_time,
        ),
        users.dictionary.to_numpy(zero_copy_only=False),
    )


def _tags(file: File, movie_ids: pa.ChunkedArray) -> tuple[Array, Array, Array]:
    tags = _read(file, text=("movieId", "tag"), numbers=("timestamp",), may_be_empty=True).sort_by("timestamp")
    tags = tags.append_column("movie", pc.index_in(tags["movieId"], movie_ids.combine_chunks())).drop_null()
    codes = pc.utf8_lower(tags["tag"]).combine_chunks().dictionary_encode().indices
    return tags["movie"].to_numpy(), codes.to_numpy(), tags["timestamp"].to_numpy()


def _name(file: File) -> str:
    return str(file).rpartition("/")[2]


def _find(path: str, options: TableOptions) -> list[File]:
    place = reach(path)
    if place.suffix.lower() == ".zip":
        files = list_files(path, options)
    else:
        files = [File(str(place / name), options) for names in _EDITIONS for name in names if (place / name).is_file()]
    found = {_name(file): file for file in files}
    for ratings, movies, *tags in _EDITIONS:
        if ratings in found:
            if movies not in found:
                raise SessionRankError(f"{path} has {ratings} but no {movies}")
            return [found[name] for name in (ratings, movies, *tags) if name in found]
    return []


def _read(file: File, text: tuple[str, ...], numbers: tuple[str, ...] = (), may_be_empty: bool = False) -> pa.Table:
    if layout := _LAYOUTS.get(_name(file)):
        file = replace(file, options=file.options.model_copy(update={"encoding": "latin-1", "quoted": False}))
    source = open_rows(file, (*text, *numbers), header=not layout)
    found = dict(zip(map(plain_name, layout or source.names), source.names, strict=False))
    if absent := [name for name in (*text, *numbers) if plain_name(name) not in found]:
        raise SessionRankError(f"{file} has no column {absent[0]}")
    tables = [pa.schema(dict.fromkeys(text, pa.string()) | dict.fromkeys(numbers, pa.float64())).empty_table()]
    for block in filled_blocks(source, [found[plain_name(name)] for name in (*text, *numbers)]):
        raw = {name: block.columns[found[plain_name(name)]] for name in (*text, *numbers)}
        parsed = {name: to_numbers(raw[name], block.lines, str(file), name, required=True) for name in numbers}
        parsed |= {name: as_text(raw[name]) for name in text}
        for name in {"userId", "movieId"} & set(text):
            parsed[name] = pc.replace_substring_regex(parsed[name], r"^(\d+)\.0+$", r"\1")  # as pandas may save an id
        tables.append(pa.table(parsed).select([*text, *numbers]))
    table = pa.concat_tables(tables)
    if not len(table) and not may_be_empty:
        raise SessionRankError(f"{file} holds no rows")
    return table
