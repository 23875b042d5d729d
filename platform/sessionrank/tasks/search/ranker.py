"""A search ranker: a pretrained encoder, word statistics, a first stage and an ELM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.artifacts.tensors import load_tensors
from sessionrank.data.search.prepared import read_statistics
from sessionrank.tasks.ranker import Ranker
from sessionrank.tasks.search.encoders import is_ranker, load_encoder, load_tokens
from sessionrank_models.arrays import Array
from sessionrank_models.devices import Precision
from sessionrank_models.search.cases import Case
from sessionrank_models.search.cross_encoder import CrossEncoderConfig, UntrainedConfig
from sessionrank_models.search.examples import TrainingExamples
from sessionrank_models.search.features import BM25, word_features
from sessionrank_models.search.network import SearchConfig, SearchNetwork
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics
from sessionrank_models.search.tokens import Tokens
from sessionrank_models.step import load_learnt

ENCODER = "encoder"
TERMS = "terms.arrow"


@dataclass(frozen=True, kw_only=True)
class SearchRanker(Ranker):
    NO_EXAMPLES = "no training query has both better and worse results"

    precision: Precision
    encoder: Path
    terms: Path
    position: bool

    @classmethod
    def own_fields(cls, folder: ModelFolder) -> dict[str, Any]:
        listed = {name: folder.manifest[name] for name in ("precision", "position")}
        return listed | {"encoder": folder.path / ENCODER, "terms": folder.path / TERMS}

    def write(self, folder: Path) -> dict[str, Any]:
        storage.copy(self.terms, folder / TERMS)
        if isinstance(self.config, SearchConfig):
            storage.copy(self.encoder, folder / ENCODER)
        return {"precision": self.precision, "position": self.position}

    def examples(self, shards: Sequence[Mapping[str, Array]]) -> TrainingExamples:
        return TrainingExamples(shards)

    @property
    def parameters(self) -> int:
        return sum(file.stat().st_size for file in storage.files_in(self.encoder)) // 4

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
        encoder = load_encoder(self.encoder, self.tokens)
        return UntrainedConfig.like(self.config).network(encoder, self.statistics).to(self.device)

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
        network: SearchNetwork = self.config.network(load_encoder(self.encoder, self.tokens), self.statistics)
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
