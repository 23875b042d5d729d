"""All the systems of one model, ranking prefixes. Validation, evaluation and serving all come through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional as F

from sessionrank_models.arrays import Array
from sessionrank_models.config import ModelConfig
from sessionrank_models.devices import on_cpu
from sessionrank_models.recommend import baselines
from sessionrank_models.recommend.baselines import SessionKnnConfig
from sessionrank_models.recommend.catalogue import Catalogue, VectorScores
from sessionrank_models.recommend.content import Content
from sessionrank_models.recommend.features import FORMAT_1
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.marks import Signals
from sessionrank_models.recommend.network import Network
from sessionrank_models.recommend.prefixes import MAX_CLICKS, Prefixes
from sessionrank_models.recommend.scores import JoinedScores, Popularity, RerankedScores, Scores, UnseenFirst
from sessionrank_models.recommend.shortlist import Shortlist, Shortlister
from sessionrank_models.rerank.config import ShortlistConfig
from sessionrank_models.rerank.elm import Elm

BASELINES = ("popularity", "repeat", "session_knn")
CHUNK, GPU_CHUNK = 256, 2048
"""So many prefixes are ranked at a time."""


@dataclass
class Recommender:
    config: ModelConfig
    """Names the first stage: `network`, or a baseline."""
    counts: Array
    index: SessionIndex
    network: Network | None
    shortlist: ShortlistConfig = field(default_factory=ShortlistConfig)
    elm: Elm | None = None
    content: Content | None = None
    signals: Signals = field(default_factory=Signals)
    listed: Array | None = None
    """The items that the network and the text may put forward, if not all."""

    @property
    def systems(self) -> tuple[str, ...]:
        return (*(["two_stage"] if self.elm else []), "first_stage", *BASELINES)

    @cached_property
    def popularity(self) -> Popularity:
        return Popularity(self.counts)

    @cached_property
    def knn(self) -> SessionKnnConfig:
        return self.config if isinstance(self.config, SessionKnnConfig) else SessionKnnConfig()

    @cached_property
    def catalogues(self) -> list[Catalogue]:
        """The network's items. With an item table, the cold ones are a second catalogue."""
        assert self.network is not None
        vectors, items = (
            self.network.item_vectors(),
            np.arange(len(self.counts)) if self.listed is None else self.listed,
        )
        if self.content is None or not (cold := self.counts[items] == 0).any():
            return [Catalogue(vectors, self.listed)]
        return [Catalogue(vectors, items[~cold]), Catalogue(vectors, items[cold])]

    @cached_property
    def unit_vectors(self) -> Array:
        """With no columns if the first stage is no network."""
        if self.network is None:
            return np.empty((len(self.counts), 0), np.float32)
        vectors = self.catalogues[0].vectors
        return vectors if self.network.config.similarity == "cosine" else F.normalize(torch.from_numpy(vectors)).numpy()

    @cached_property
    def unit_catalogues(self) -> list[Catalogue]:
        is_same = self.unit_vectors is self.catalogues[0].vectors
        return self.catalogues if is_same else [Catalogue(torch.from_numpy(self.unit_vectors))]

    @cached_property
    def shortlister(self) -> Shortlister:
        vectors = self.unit_vectors
        return Shortlister(
            self.shortlist, self.index, self.counts, self.popularity, vectors, self.content, self.signals, self.listed
        )

    def chunks(self, prefixes: Prefixes) -> Iterator[tuple[Array, "Ranking"]]:
        """The rows of some prefixes at a time, and their scores."""
        size = GPU_CHUNK if self.network and not on_cpu(self.network.items.weight) else CHUNK
        for rows in (np.flatnonzero(prefixes.lengths > 0), np.flatnonzero(prefixes.lengths == 0)):
            for first in range(0, len(rows), size):
                chunk = rows[first : first + size]
                yield chunk, Ranking(self, prefixes.take(chunk).last(MAX_CLICKS))

    def top(self, prefixes: Prefixes, systems: Sequence[str], k: int) -> dict[str, tuple[Array, Array]]:
        """Each system's best items and their scores, [prefixes, k] or as many as there are."""
        shape = (len(prefixes), min(k, len(self.counts)))
        lists = {system: (np.empty(shape, np.int32), np.empty(shape)) for system in systems}
        for rows, ranking in self.chunks(prefixes):
            for system, (items, scores) in lists.items():
                items[rows], scores[rows] = ranking[system].top(shape[1])
        return lists


class Ranking:
    """The scores of some prefixes by any system, each computed once. Empty prefixes get the popular items."""

    def __init__(self, recommender: Recommender, prefixes: Prefixes) -> None:
        self.recommender, self.prefixes = recommender, prefixes

    def __getitem__(self, system: str) -> Scores:
        scores: Scores = getattr(self, system if self.prefixes.lengths.any() else "popularity")
        return scores

    @cached_property
    def popularity(self) -> Scores:
        return baselines.popularity_scores(self.prefixes, self.recommender.popularity)

    @cached_property
    def repeat(self) -> Scores:
        return baselines.repeat_scores(self.prefixes, self.recommender.popularity)

    @cached_property
    def session_knn(self) -> Scores:
        model = self.recommender
        return baselines.session_knn_scores(self.prefixes, model.index, model.knn, model.popularity)

    @cached_property
    def similar(self) -> Scores:
        """Cosines with the last click."""
        queries = self.recommender.unit_vectors[self.prefixes.clicks[self.prefixes.end - 1]]
        return JoinedScores([VectorScores(queries, catalogue) for catalogue in self.recommender.unit_catalogues])

    @cached_property
    def first_stage(self) -> Scores:
        return self._parts[0] if len(self._parts) == 1 else JoinedScores(self._parts)

    @cached_property
    def _parts(self) -> Sequence[Scores]:
        """The first stage, on each catalogue."""
        model = self.recommender
        if model.network is None:
            return [self[model.config.name]]
        spec, device = model.network.config.inputs, model.network.items.weight.device
        batch = spec.batch(spec.prepare(self.prefixes, model.index), model.index, device)
        with torch.inference_mode():
            queries = model.network.queries(batch).cpu().numpy()
        parts = [VectorScores(queries, catalogue) for catalogue in model.catalogues]
        return parts if model.signals.repeats else [UnseenFirst(part, self.prefixes.this_session()) for part in parts]

    @cached_property
    def shortlist(self) -> Shortlist:
        warm, cold = (*self._parts, None)[:2]
        assert warm
        return self.recommender.shortlister(self.prefixes, warm, cold, self.session_knn)

    @cached_property
    def two_stage(self) -> Scores:
        model, shortlist = self.recommender, self.shortlist
        assert model.elm is not None
        scores = model.elm.scores(shortlist.lists(model.elm.features or FORMAT_1))
        return RerankedScores(shortlist.items, scores, self.first_stage, shortlist.first_best, model.popularity)
