"""Lists and features from ratings, genres and tags, with nothing taken from the future.

A list is a user's next few movies. Its features use that user's earlier ratings, and statistics of all
ratings and tags before some earlier moment.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sessionrank_models.arrays import Array, Ragged, offsets_of
from sessionrank_models.rerank.lists import Lists

HISTORY = 500
"""Similarities reach back over this many of a user's ratings."""
_USER_PRIOR, _MOVIE_PRIOR = 5.0, 5.0
"""A bias is shrunk as if so many more ratings had been average."""
BIAS = "user and movie bias"
MOVIE_MEAN = "movie mean"
GLOBAL_MEAN = "global mean"
GENRE = "genre: "


@dataclass(frozen=True)
class Ratings:
    """Oldest first."""

    user: Array
    movie: Array
    rating: Array
    time: Array

    def take(self, rows: Array | slice) -> "Ratings":
        return Ratings(self.user[rows], self.movie[rows], self.rating[rows], self.time[rows])


@dataclass(frozen=True)
class Movies:
    year: Array
    """NaN where it is unknown."""
    genres: Ragged
    genre_names: tuple[str, ...]
    tag_movie: Array
    tag: Array
    tag_time: Array


def _unit_rows(matrix: sp.csr_array, shrink: float) -> sp.csr_array:
    return sp.csr_array(matrix / np.sqrt((matrix**2).sum(1) + shrink)[:, None])


class Snapshot:
    """What was known of the movies before a moment."""

    def __init__(self, ratings: Ratings, movies: Movies, moment: float) -> None:
        past, count = ratings.take(slice(np.searchsorted(ratings.time, moment))), len(movies.year)
        self.movies, self.mean = movies, past.rating.mean()
        self.counts, centred = np.bincount(past.movie, minlength=count), past.rating - self.mean
        self.recent_counts = np.bincount(past.movie[-len(past.movie) // 10 :], minlength=count)
        self.movie_mean = self.mean + np.bincount(past.movie, centred, count) / (self.counts + _MOVIE_PRIOR)
        self.bias, activity = np.zeros(count), np.bincount(past.user)
        for _ in range(8):  # alternating least squares
            user_bias = np.bincount(past.user, centred - self.bias[past.movie]) / (activity + _USER_PRIOR)
            self.bias = np.bincount(past.movie, centred - user_bias[past.user], count) / (self.counts + _MOVIE_PRIOR)
        errors = centred - user_bias[past.user] - self.bias[past.movie]
        self.spread = np.sqrt((np.bincount(past.movie, errors**2, count) + 5 * errors.var()) / (self.counts + 5))

        self.genres = np.zeros((count, len(movies.genre_names)))
        self.genres[movies.genres.rows, movies.genres.values] = 1
        tagged = movies.tag_time < moment
        pairs = movies.tag_movie[tagged], movies.tag[tagged]
        tags = sp.csr_array((np.ones(tagged.sum()), pairs), shape=(count, pairs[1].max(initial=0) + 1))
        self.tag_counts = tags.sum(1)
        self.likeness = {
            "taste": _unit_rows(sp.csr_array((errors, (past.movie, past.user)), shape=(count, len(activity))), 10),
            "audience": _unit_rows(sp.csr_array((errors * 0 + 1, (past.movie, past.user)), (count, len(activity))), 5),
            "tags": _unit_rows(sp.csr_array(tags.sqrt() * np.log(count / (1 + (tags > 0).sum(0)))), 1),
        }
        """A vector for each movie: its raters' errors, its raters, and its tags by TF-IDF."""

    def features(self, history: Ratings, movies: Array) -> dict[str, Array | float]:
        """The features of a user's candidate movies, by name."""
        offsets = history.rating - self.mean - self.bias[history.movie]
        user_bias = offsets.sum() / (len(offsets) + _USER_PRIOR)
        seen, errors = history.movie[-HISTORY:], (offsets - user_bias)[-HISTORY:]
        popularity, year = np.log1p(self.counts), self.movies.year
        genres, seen_genres = self.genres[movies], self.genres[seen]
        shared = genres @ seen_genres.T

        def by_likeness(weights: Array, prior: float) -> Array:
            """[movies, seen] -> the user's mean error on the movies that are alike."""
            return np.asarray(weights @ errors / (weights.sum(1) + prior))

        def nearness(values: Array, width: float) -> Array:
            return np.asarray(np.nan_to_num(np.exp(-np.abs(values[movies, None] - values[seen]) / width)))

        alike = {name: (m[movies] @ m[seen].T).toarray().clip(0) for name, m in self.likeness.items()}
        return {
            BIAS: self.mean + user_bias + self.bias[movies],
            MOVIE_MEAN: self.movie_mean[movies],
            GLOBAL_MEAN: self.mean,
            "movie bias": self.bias[movies],
            "movie ratings": popularity[movies],
            "movie's recent ratings": np.log1p(self.recent_counts[movies]),
            "movie spread": self.spread[movies],
            "movie tags": np.log1p(self.tag_counts[movies]),
            "years since 1900": year[movies] - 1900,
            "user bias": user_bias,
            "user ratings": np.log1p(len(offsets)),
            "user spread": np.sqrt(((errors**2).sum() + 3) / (len(errors) + 4)),
            "user's recent drift": errors[-20:].sum() / (len(errors[-20:]) + 5),
            "user's agreement": self.bias[movies]
            * (self.bias[seen] @ errors)
            / (self.bias[seen] @ self.bias[seen] + 3),
            "liking for the genres": by_likeness(
                (shared / np.sqrt(np.outer(genres.sum(1), seen_genres.sum(1)))) ** 2, 3
            ),
            "habit of the genres": shared.sum(1) / genres.sum(1) / (len(seen) + 5),
            "liking for the period": by_likeness(nearness(year, 5), 5),
            "liking for the popularity": by_likeness(nearness(popularity, 0.5), 5),
            **{f"liking by {name}": by_likeness(weights**2, 0.2) for name, weights in alike.items()},
            **{f"nearest by {name}": weights.max(1, initial=0) for name, weights in alike.items()},
            **{GENRE + name: genres[:, at] for at, name in enumerate(self.movies.genre_names)},
        }


def lists_between(
    ratings: Ratings, movies: Movies, start: float, stop: float, size: int
) -> tuple[Lists, tuple[str, ...], Array]:
    """Each user's ratings from `start` up to `stop`, cut into lists. Returns them, the features and the users.

    The statistics are those of `start`. Within a list the movies stand by number, not in the order of rating.
    """
    snapshot, (first, last) = Snapshot(ratings, movies, start), np.searchsorted(ratings.time, [start, stop])
    by_user = Ragged.from_lengths(np.bincount(ratings.user[:last]), np.argsort(ratings.user[:last], kind="stable"))
    blocks, labels, users, names = [], [], [], ()
    for user in np.unique(ratings.user[first:last]):
        own = by_user[user]
        later = own[np.searchsorted(own, first) :]
        for rows in np.array_split(later, -(-len(later) // size)):
            history = ratings.take(own[ratings.time[own] < ratings.time[rows[0]]])
            rows = rows[np.argsort(ratings.movie[rows], kind="stable")]
            features = snapshot.features(history, ratings.movie[rows])
            names = tuple(features)  # type: ignore[assignment]
            blocks.append(np.stack(np.broadcast_arrays(*features.values()), axis=1, dtype=np.float32))
            labels.append(ratings.rating[rows].astype(np.float32))
            users.append(user)
    offsets = offsets_of(np.array([len(block) for block in blocks]))
    return Lists(offsets, np.concatenate(blocks), np.concatenate(labels)), names, np.array(users)
