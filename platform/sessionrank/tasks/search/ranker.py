"""A first stage, by the files that it is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from sessionrank.data.search.prepared import read_statistics
from sessionrank.tasks.search.encoders import is_ranker, load_encoder, load_tokens
from sessionrank.training.checkpoint import load_tensors
from sessionrank_models.arrays import Array
from sessionrank_models.config import Config
from sessionrank_models.search.cases import Case
from sessionrank_models.search.cross_encoder import CrossEncoderConfig, Untrained
from sessionrank_models.search.features import BM25, word_features
from sessionrank_models.search.network import SearchConfig, SearchNetwork
from sessionrank_models.search.registry import NETWORKS
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics
from sessionrank_models.search.tokens import Tokens
from sessionrank_models.step import Precision, load_learnt


@dataclass(frozen=True)
class Ranker:
    """Each file is read when it is first needed, and only the paths are pickled."""

    config: Config
    precision: Precision
    encoder: Path
    terms: Path
    weights: Path | None = None
    """None stands for the network before its first step."""
    device: str = "cpu"

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranker, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def statistics(self) -> Statistics:
        return read_statistics(self.terms)

    @cached_property
    def tokens(self) -> Tokens:
        return load_tokens(self.encoder)

    @cached_property
    def network(self) -> SearchNetwork:
        return self.new_network().to(self.device).eval()

    @cached_property
    def _untrained(self) -> SearchNetwork:
        assert isinstance(self.config, SearchConfig)
        encoder = load_encoder(self.encoder, self.tokens)
        return Untrained(Untrained.settings(self.config), encoder, self.statistics).to(self.device)

    @property
    def networks(self) -> tuple[str, ...]:
        """The systems that `scores` knows."""
        return ("first_stage", *["encoder"] * (isinstance(self.config, SearchConfig) and is_ranker(self.encoder)))

    @property
    def ranks_untrained(self) -> bool:
        if isinstance(self.config, CrossEncoderConfig):
            return is_ranker(self.encoder)
        return not isinstance(self.config, SearchConfig)

    def new_network(self) -> SearchNetwork:
        network = NETWORKS[type(self.config)](self.config, load_encoder(self.encoder, self.tokens), self.statistics)
        if self.weights:
            load_learnt(network, load_tensors(self.weights)[0])
        return network

    def scores(self, cases: Sequence[Case], system: str) -> Array:
        """[candidates]."""
        if not isinstance(self.config, SearchConfig):
            return word_features(cases, self.statistics).features[:, BM25].astype(float)
        network = self.network if system == "first_stage" else self._untrained
        examples = [network.config.example(case, self.tokens, self.statistics) for case in cases]
        return network_scores(network, examples, self.precision)
