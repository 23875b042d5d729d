"""Simulated sessions for a next-item network."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from sessionrank.testing.subject import Subject
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import Inputs, TrainingExamples
from sessionrank_models.recommend.prefixes import MAX_CLICKS, Examples, Prefixes

ITEMS = 30
_CPU = torch.device("cpu")


class TaskSubject(Subject):
    RULE = "every item is always followed by the same other item"
    STEPS, BATCH = 150, 64

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._order = self.random.permutation(ITEMS)
        self._past = self._sessions(80)
        self._index = SessionIndex(Ragged.from_rows(self._past), ITEMS)

    def new_network(self) -> Any:
        return self.config.network(ITEMS)

    def training_examples(self) -> TrainingExamples:
        examples, spec = Examples.of(self._index.sessions), self.config.inputs
        shard = spec.prepare(examples.prefixes, self._index, examples.session).packed()
        return TrainingExamples(spec, Inputs.unpacked([shard]), examples.targets, self._index)

    def new_cases(self) -> tuple[list[Any], list[int]]:
        sessions = self._sessions(100)
        return [session[:-1] for session in sessions], [session[-1] for session in sessions]

    def odd_cases(self) -> list[Any]:
        return [[0], [ITEMS - 1] * 9, [1, 2] * 5, self.random.integers(ITEMS, size=MAX_CLICKS).tolist()]

    def scores(self, cases: Sequence[Any]) -> list[Array]:
        return list(self._scores(Prefixes.whole(Ragged.from_rows(cases)), self._index, None))

    def with_other_answers(self) -> Iterator[tuple[Array, Array]]:
        """All prefixes of a session are scored together. In training, that session is also in the index."""
        for cut in (1, 2, 4):
            start, scores = self.random.integers(ITEMS, size=cut).tolist(), []
            for _ in range(2):
                session = start + self.random.integers(ITEMS, size=3).tolist()
                prefixes = Examples.of(Ragged.from_rows([session])).prefixes
                index = SessionIndex(Ragged.from_rows([*self._past, session]), ITEMS)
                own = np.full(len(prefixes), len(self._past))
                scores.append(
                    [self._scores(prefixes, *given)[cut - 1] for given in ((self._index, None), (index, own))]
                )
            yield from zip(*scores, strict=True)

    def _sessions(self, count: int) -> list[list[int]]:
        starts, lengths = self.random.integers(ITEMS, size=count), self.random.integers(2, 9, count)
        return [self._order[(start + np.arange(n)) % ITEMS].tolist() for start, n in zip(starts, lengths, strict=True)]

    def _scores(self, prefixes: Prefixes, index: SessionIndex, own: Array | None) -> Array:
        network, spec = self.network.eval(), self.config.inputs
        with torch.inference_mode():
            queries = network.queries(spec.batch(spec.prepare(prefixes, index, own), index, _CPU))
            return np.asarray(queries @ network.item_vectors().T)
