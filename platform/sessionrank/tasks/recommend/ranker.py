"""A next-item ranker: a catalogue with its index of sessions, a first stage and an ELM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.artifacts.tensors import load_tensors
from sessionrank.data.items.encoding import read_content
from sessionrank.data.prepared import read_index, read_signals, read_vocabulary
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.tasks.ranker import Ranker
from sessionrank_models.arrays import Array
from sessionrank_models.recommend.content import Content
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import Inputs, TrainingExamples
from sessionrank_models.recommend.marks import Signals
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.recommend.prefixes import Examples
from sessionrank_models.recommend.recommender import Recommender
from sessionrank_models.rerank.config import ShortlistConfig


@dataclass(frozen=True, kw_only=True)
class ClickRanker(Ranker):
    NO_EXAMPLES = "lower data.min_item_count"

    catalogue: Path
    shortlist: ShortlistConfig
    event_worth: tuple[float, ...] = ()
    """Of a target of no known type and of each type, if they differ. The training clicks average 1."""
    hidden: Array | None = None
    """Items to treat as if no training session held them."""
    listed: Array | None = None
    """The items that may be candidates, if not all."""

    @classmethod
    def own_fields(cls, folder: ModelFolder) -> dict[str, Any]:
        sizes = dict.fromkeys(ShortlistConfig.model_fields, 0) | folder.manifest["shortlist"]  # format 1 has fewer
        return {"catalogue": folder.path, "shortlist": ShortlistConfig.model_validate(sizes)}

    def write(self, folder: Path) -> dict[str, Any]:
        storage.copy(self.catalogue, folder)
        shortlist = self.shortlist.model_dump(include=set(ShortlistConfig.model_fields))
        return {"items": len(self.vocabulary), "shortlist": shortlist}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return read_vocabulary(self.catalogue)

    @cached_property
    def index(self) -> SessionIndex:
        index = read_index(self.catalogue, len(self.vocabulary))
        if self.hidden is None:
            return index
        return SessionIndex(index.sessions.keep(self.counts[index.sessions.values] > 0), index.items)

    @cached_property
    def counts(self) -> Array:
        counts = self.vocabulary.counts.copy()
        counts[[] if self.hidden is None else self.hidden] = 0
        return counts

    @cached_property
    def content(self) -> Content | None:
        return read_content(self.catalogue)

    @cached_property
    def signals(self) -> Signals:
        return read_signals(self.catalogue)

    def worth(self, examples: Examples) -> Array | None:
        return np.array(self.event_worth, np.float32)[examples.events] if self.event_worth else None

    @cached_property
    def recommender(self) -> Recommender:
        network = self.new_network().to(self.device).eval() if isinstance(self.config, NetworkConfig) else None
        return self.with_network(network)

    def with_network(self, network: Network | None) -> Recommender:
        parts = (self.shortlist, self.elm, self.content, self.signals, self.listed)
        return Recommender(self.config, self.counts, self.index, network, *parts)

    @property
    def parameters(self) -> int:
        return int(len(self.vocabulary) * self.config.dimension)

    def new_network(self) -> Network:
        """Items beyond those of the `weights` keep their initial embeddings, or have none if they are cold."""
        network: Network = self.config.network(len(self.vocabulary))
        network.extend(self.content, self.signals.marked)
        if self.content:
            network.forget(np.flatnonzero(self.counts == 0))
        if self.weights:
            network.load_grown(load_tensors(self.weights)[0])
        if self.hidden is not None:
            network.forget(self.hidden)
        network.set_popularity(self.counts)
        return network

    def examples(self, shards: Sequence[Mapping[str, Array]]) -> TrainingExamples:
        targets = np.concatenate([shard["targets"] for shard in shards])
        weights = np.concatenate([shard["weights"] for shard in shards]) if "weights" in shards[0] else None
        inputs, together = Inputs.unpacked(shards), self.config.prefixes_together
        return TrainingExamples(self.config.inputs, inputs, targets, self.index, weights, together)
