"""A GroupLens folder: `ratings.csv`, `movies.csv` and, if it is there, `tags.csv`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.lists.numbers import to_numbers
from sessionrank.data.lists.table import filled_blocks, open_table
from sessionrank.data.logs.columns import plain_name
from sessionrank.data.logs.events import as_text
from sessionrank.data.logs.source import show
from sessionrank.errors import SessionRankError
from sessionrank.storage import reach
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.rerank.ratings import Movies, Ratings


def movielens_files(path: str) -> list[Path]:
    """Empty if `path` is not such a folder."""
    files = [reach(path) / f"{name}.csv" for name in ("ratings", "movies", "tags")]
    if not files[0].is_file():
        return []
    if not files[1].is_file():
        raise SessionRankError(f"{path} has ratings.csv but no movies.csv")
    return [file for file in files if file.is_file()]


def read_movielens(path: str) -> tuple[Ratings, Movies, Array]:
    """The ratings in time order, the movies, and each user's id."""
    ratings_file, movies_file, *tags_file = movielens_files(path)
    movies = _read(movies_file, text=("movieId", "title", "genres"))
    ratings = _read(ratings_file, text=("userId", "movieId"), numbers=("rating", "timestamp")).sort_by("timestamp")
    rated = pc.index_in(ratings["movieId"], movies["movieId"].combine_chunks())
    if rated.null_count:
        absent = ratings["movieId"].filter(rated.is_null())[0].as_py()
        raise SessionRankError(f"{ratings_file} rates the movie {show(absent)}, which {movies_file.name} lacks")
    users = ratings["userId"].combine_chunks().dictionary_encode()

    genres = pc.split_pattern(movies["genres"].combine_chunks(), "|")
    genre_codes = pc.list_flatten(genres).dictionary_encode()
    years = pc.struct_field(pc.extract_regex(movies["title"], r"\((?P<year>[0-9]{4})\)$"), 0).cast(pa.float64())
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


def _tags(file: Path, movie_ids: pa.ChunkedArray) -> tuple[Array, Array, Array]:
    tags = _read(file, text=("movieId", "tag"), numbers=("timestamp",), may_be_empty=True).sort_by("timestamp")
    tags = tags.append_column("movie", pc.index_in(tags["movieId"], movie_ids.combine_chunks())).drop_null()
    codes = pc.utf8_lower(tags["tag"]).combine_chunks().dictionary_encode().indices
    return tags["movie"].to_numpy(), codes.to_numpy(), tags["timestamp"].to_numpy()


def _read(file: Path, text: tuple[str, ...], numbers: tuple[str, ...] = (), may_be_empty: bool = False) -> pa.Table:
    source = open_table(str(file))
    found = {plain_name(name): name for name in source.names}
    if absent := [name for name in (*text, *numbers) if plain_name(name) not in found]:
        raise SessionRankError(f"{file} has no column {absent[0]}")
    tables = [pa.schema(dict.fromkeys(text, pa.string()) | dict.fromkeys(numbers, pa.float64())).empty_table()]
    for block in filled_blocks(source, [found[plain_name(name)] for name in (*text, *numbers)]):
        raw, lines = (
            {name: block.columns[found[plain_name(name)]] for name in (*text, *numbers)},
            block.lines.to_numpy(),
        )
        parsed = {name: to_numbers(raw[name], lines, str(file), name, required=True) for name in numbers}
        parsed |= {name: as_text(raw[name]) for name in text}
        for name in {"userId", "movieId"} & set(text):
            parsed[name] = pc.replace_substring_regex(parsed[name], r"^(\d+)\.0+$", r"\1")  # as pandas may save an id
        tables.append(pa.table(parsed).select([*text, *numbers]))
    table = pa.concat_tables(tables)
    if not len(table) and not may_be_empty:
        raise SessionRankError(f"{file} holds no rows")
    return table
