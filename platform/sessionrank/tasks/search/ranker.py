"""A search ranker: a first stage on a pretrained encoder, the cheap views of a candidate, and an ELM on them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.artifacts.tensors import load_tensors
from sessionrank.data.search.documents import Documents
from sessionrank.data.search.prepared import read_statistics
from sessionrank.tasks.ranker import Ranker
from sessionrank.tasks.search.clicks import read_memory, write_memory
from sessionrank.tasks.search.encoders import is_ranker, load_encoder, load_retriever, load_tokens
from sessionrank_models.arrays import Array, offsets_of
from sessionrank_models.devices import Precision
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.cross_encoder import CrossEncoder, CrossEncoderConfig, UntrainedConfig
from sessionrank_models.search.examples import TrainingExamples
from sessionrank_models.search.fusion import NetworkScores, Views
from sessionrank_models.search.memory import REMEMBERED, ClickMemory, pair_keys
from sessionrank_models.search.network import SearchConfig, SearchNetwork
from sessionrank_models.search.propensity import Propensities
from sessionrank_models.search.retriever import NEARNESS, Retriever
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics
from sessionrank_models.search.tokens import Tokens
from sessionrank_models.search.word_features import WORDS, WordFeatures
from sessionrank_models.step import load_learnt

ENCODER, RETRIEVER = "encoder", "retriever"
TERMS, MEMORY, VECTORS = "terms.arrow", "memory.arrow", "vectors.arrow"
_LISTED = ("precision", "position", "history", "quantized", "features")


@dataclass(frozen=True, kw_only=True)
class SearchRanker(Ranker):
    NO_EXAMPLES = "no training query has both better and worse results"

    precision: Precision
    encoder: Path
    terms: Path
    position: bool
    history: bool = True
    """Whether the second stage reads the session before the query."""
    quantized: bool = False
    features: Sequence[str] = ()
    """The names of the numbers that candidates brought in training."""
    propensities: Propensities = field(default_factory=Propensities)
    retriever: Path | None = None
    memory: Path | None = None
    table: Path | None = None
    """The folder of the item table."""
    vectors: Path | None = None
    """The retriever's, for each row of that table."""

    @classmethod
    def own_fields(cls, folder: ModelFolder) -> dict[str, Any]:
        """Format 1 has only the first few."""
        manifest, path = folder.manifest, folder.path
        held = {name.partition("/")[0] for name in manifest["files"]}
        files = {"retriever": RETRIEVER, "memory": MEMORY, "vectors": VECTORS}
        return {
            **{name: manifest[name] for name in _LISTED if name in manifest},
            **{name: path / file for name, file in files.items() if file in held},
            "encoder": path / ENCODER,
            "terms": path / TERMS,
            "table": path,
            "propensities": Propensities(**manifest.get("propensities", {})),
        }

    def write(self, folder: Path) -> dict[str, Any]:
        encoder = self.encoder if isinstance(self.config, SearchConfig) else None
        for name, source in {
            TERMS: self.terms,
            ENCODER: encoder,
            RETRIEVER: self.retriever,
            VECTORS: self.vectors,
        }.items():
            if source:
                storage.copy(source, folder / name)
        if self.memory:
            write_memory(folder / MEMORY, self._memory.latest())
        if len(self.documents):
            self.documents.write(folder)
        return {name: getattr(self, name) for name in _LISTED} | {"propensities": vars(self.propensities)}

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
    def documents(self) -> Documents:
        return Documents.read(self.table)

    @cached_property
    def network(self) -> SearchNetwork:
        return self._for_scoring(self.new_network())

    @cached_property
    def sentence_encoder(self) -> Retriever:
        assert self.retriever
        return load_retriever(self.retriever, self.quantized, self.device)

    @cached_property
    def networks(self) -> tuple[str, ...]:
        """The systems that `network_scores` knows."""
        if not isinstance(self.config, SearchConfig):
            return ()
        return ("first_stage", "encoder") if is_ranker(self.encoder) else ("first_stage",)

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

    @property
    def view_names(self) -> list[str]:
        near = [f"near {name}" for name in NEARNESS if self.retriever]
        return [*WORDS, *near, *(REMEMBERED if self.memory else ()), *(f"feature {name}" for name in self.features)]

    def nearness(self, cases: Sequence[Case]) -> Array:
        return self.sentence_encoder.nearness(self._as_reranked(cases), self.stored_vector)

    def words(self, cases: Sequence[Case], unseen: Sequence[Document] = ()) -> Array:
        """[candidates, WORDS], as if the word statistics had never counted the `unseen` documents."""
        features = WordFeatures(self.statistics.without(unseen)) if unseen else self._words
        return features(self._as_reranked(cases))

    def views(
        self,
        cases: Sequence[Case],
        words: Array | None = None,
        nearness: Array | None = None,
        before: Array | None = None,
    ) -> Lists:
        """The features of `view_names`, with all labels 0. The memory holds what was shown `before` each case."""
        lengths = np.array([len(case.candidates) for case in cases], np.int64)
        columns = [self.words(cases) if words is None else words]
        if self.retriever:
            columns.append(self.nearness(cases) if nearness is None else nearness)
        if self.memory:
            keys = np.concatenate([np.empty(0, np.int64), *(pair_keys(case.query, case.candidates) for case in cases)])
            moments = np.full(len(keys), np.inf) if before is None else before.repeat(lengths)
            columns.append(self._memory.features(keys, moments))
        given = [[each.features.get(name) for name in self.features] for case in cases for each in case.candidates]
        columns.append(np.array(given, float).reshape(len(given), len(self.features)).clip(-1e30, 1e30))
        return Lists(offsets_of(lengths), np.hstack(columns, dtype=np.float32), np.zeros(len(given), np.float32))

    def network_scores(self, cases: Sequence[Case], system: str, wanted: Array | None = None) -> Array:
        """[candidates], with NaN for those that are not `wanted`."""
        ends = np.cumsum([len(case.candidates) for case in cases])
        wanted = np.ones(ends[-1], bool) if wanted is None else wanted
        network, scores = self.network if system == "first_stage" else self._untrained, np.full(ends[-1], np.nan)
        examples = [
            network.config.example(replace(case, candidates=candidates), self.tokens, self.statistics)
            for case, own in zip(cases, np.split(wanted, ends[:-1]), strict=True)
            if (candidates := tuple(compress(case.candidates, own)))
        ]
        scores[wanted] = network_scores(network, examples, self.precision)
        return scores

    def system_scores(self, system: str, lists: Lists, of_network: NetworkScores) -> Array:
        """[candidates], from their `views`. Validation, evaluation and serving all come through here."""
        bm25 = lists.features[:, WORDS.index("BM25")].astype(np.float64)

        def scores_of(name: str, wanted: Array) -> Array:
            return of_network(name, wanted) if name in self.networks else bm25

        if system == "two_stage":
            assert self.elm
            return Views(lists, self.view_names).reranked(self.elm, scores_of, self.position)
        return -lists.places.astype(np.float64) if system == "logged" else scores_of(system, np.ones(len(bm25), bool))

    @cached_property
    def _untrained(self) -> SearchNetwork:
        encoder = load_encoder(self.encoder, self.tokens)
        return self._for_scoring(UntrainedConfig.like(self.config).network(encoder, self.statistics))

    @cached_property
    def _words(self) -> WordFeatures:
        return WordFeatures(self.statistics)

    @cached_property
    def _memory(self) -> ClickMemory:
        assert self.memory
        return read_memory(self.memory)

    @cached_property
    def table_vectors(self) -> Array:
        assert self.vectors
        return storage.read_arrays(self.vectors)["vectors"]

    def _for_scoring(self, network: SearchNetwork) -> SearchNetwork:
        network = network.to(self.device).eval()
        if self.quantized and isinstance(network, CrossEncoder):
            network.encoder.quantize()
        return network

    def _as_reranked(self, cases: Sequence[Case]) -> Sequence[Case]:
        return cases if self.history else [replace(case, history=()) for case in cases]

    def stored_vector(self, document: Document) -> Array | None:
        """The table's, if the document has the table's text."""
        row = self.documents.rows.get(document.id) if self.vectors else None
        is_same = row is not None and self.documents.filled(Document(document.id)).content == document.content
        return self.table_vectors[row] if is_same else None
