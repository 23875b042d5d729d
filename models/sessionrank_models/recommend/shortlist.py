"""The candidates of each prefix, and the named features from which the re-ranker orders them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.recommend import features
from sessionrank_models.recommend.catalogue import Catalogue
from sessionrank_models.recommend.content import Content
from sessionrank_models.recommend.content_features import Shelves, text_queries
from sessionrank_models.recommend.features import RECENT_ITEMS, Columns
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.mark_features import mark_features
from sessionrank_models.recommend.marks import Signals
from sessionrank_models.recommend.prefixes import Prefixes
from sessionrank_models.recommend.scores import Popularity, Scores, SparseScores
from sessionrank_models.recommend.walks import ItemGraph
from sessionrank_models.rerank.config import ShortlistConfig
from sessionrank_models.rerank.lists import Lists

_FOR_COLD = (
    *("behind the best", "in the session", "text fading", "text last", "text most", "vector fading"),
    *("column 1 as recent clicks", "column 1 as the last click"),
)
"""These may count differently for an item that no training session holds."""
_IN_THE_CATEGORY = ("behind the best", "popularity", "recent 0.01", "recent 0.05", "share of its shelf")


@dataclass(frozen=True)
class Shortlist:
    items: Ragged
    columns: Columns
    first_best: Array

    def lists(self, names: Sequence[str] | None = None) -> Lists:
        """With all labels 0. A feature that this model does not have is missing."""
        missing = np.full(len(self.items.values), np.nan, np.float32)
        matrix = np.array([self.columns.get(name, missing) for name in names or self.columns], np.float32)
        return Lists(self.items.offsets, np.ascontiguousarray(matrix.T), np.zeros(len(missing), np.float32))


@dataclass(frozen=True)
class Shortlister:
    """All that a shortlist depends on, besides its prefix and the first stage's and kNN's scores."""

    config: ShortlistConfig
    index: SessionIndex
    counts: Array
    popularity: Popularity
    vectors: Array
    """The items' embeddings at unit length, with no columns if the first stage has none."""
    content: Content | None
    signals: Signals
    listed: Array | None
    """The items that may be candidates, if not all."""

    @cached_property
    def statistics(self) -> Array:
        return features.item_statistics(self.index, self.counts)

    @cached_property
    def graph(self) -> ItemGraph:
        return ItemGraph.of(self.index)

    @cached_property
    def shelves(self) -> Shelves:
        assert self.content
        return Shelves.of(self.content, np.expm1(self.statistics[:, -1]))

    @cached_property
    def texts(self) -> Catalogue:
        assert self.content
        return Catalogue(torch.from_numpy(self.content.text), self.listed)

    def __call__(self, prefixes: Prefixes, warm: Scores, cold: Scores | None, knn: Scores) -> Shortlist:
        """`warm` lists the first stage's best items that training sessions hold, and `cold` its best others."""
        config, clicks, everyone = self.config, prefixes.rows(), np.arange(len(prefixes))
        own = clicks.distinct()
        recent = own.take(everyone, RECENT_ITEMS)
        first_items, first_top = warm.top(min(config.from_model, self.index.items))
        knn_items, knn_top = knn.top(min(max(config.from_knn, 1), self.index.items))
        tops = Ragged.of_matrix(first_items), Ragged.of_matrix(knn_items[:, : config.from_knn].copy())
        sources = {"cold": cold.top(config.from_cold)[0]} if cold and config.from_cold else {}
        if config.from_walks:
            reached, chances = self.graph.walk(recent)
            sources["walks"] = self._walk_ends(reached, chances, recent)
        more = {name: Ragged.of_matrix(top) for name, top in (sources | self._from_content(recent)).items()}
        returns = self.signals.repeats or self.signals.use_history
        items = Ragged.union([*tops, own.take(everyone, config.from_session * returns), *more.values()])
        first = warm.at(items).astype(float)
        columns = features.in_the_session(
            items, clicks, self.statistics, first, first_top, knn.at(items), knn_top, tops
        )
        columns |= features.named(features.STATISTICS, self.statistics[items.values])
        columns |= features.similarities("vector", items, recent, self.vectors)
        columns |= features.co_occurrences(items, recent, self.index)
        if config.from_walks:
            found = np.vstack([chances, np.zeros(2, np.float32)])[reached.find(items)]
            columns |= features.named(("one step away", "two steps away"), np.log1p(1e4 * found))
            columns["new, within two steps"] = np.log1p(1e4 * found.sum(1)) * (1 - columns["in the session"])
        if prefixes.marks is not None:
            columns |= mark_features(items, clicks, prefixes.click_marks(), self.signals)
        if self.content:
            columns |= self.shelves.features(items, recent)
            if self.content.categories:
                near = columns["column 1 as recent clicks"]
                columns |= {f"in the category, {name}": near * columns[name] for name in _IN_THE_CATEGORY}
            if self.content.text.size:
                columns |= features.similarities("text", items, recent, self.content.text)
            columns["cold"] = is_cold = self.counts[items.values] == 0
            columns |= {f"cold, {name}": is_cold * columns[name] for name in _FOR_COLD if name in columns}
        for name, top in more.items():
            place = top.find(items)
            columns[f"place among {name}"] = (place >= 0) / np.sqrt(1 + place % max(top.offsets[1], 1))
        return Shortlist(items, columns, np.maximum.reduceat(first, items.offsets[:-1]))

    def _walk_ends(self, reached: Ragged, chances: Array, recent: Ragged) -> Array:
        """The likeliest ends that are new to the session. One in the session's categories counts three times."""
        values = chances[:, 0] + chances[:, 1]
        if self.content and self.content.categories:
            values *= 1 + 2 * self.shelves.shared(reached, recent)
        values[(own := reached.find(recent))[own >= 0]] = 0
        return SparseScores(reached, values, self.popularity).top(min(self.config.from_walks, self.index.items))[0]

    def _from_content(self, recent: Ragged) -> dict[str, Array]:
        tops, content, most = {}, self.content, self.index.items
        if content and content.categories and self.config.from_categories:
            scores = SparseScores(*self.shelves.best_sellers(recent), self.popularity)
            tops["best sellers"] = scores.top(min(self.config.from_categories, most))[0]
        if content and content.text.size and self.config.from_text:
            tops["text neighbours"] = self.texts.top(text_queries(content.text, recent), self.config.from_text)[0]
        return tops
