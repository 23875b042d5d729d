"""Simulated queries for a search network. The config's encoder is fetched, so give it a small one."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank.tasks.search.encoders import fetch_encoder, load_encoder, load_tokens
from sessionrank.testing.subject import Subject
from sessionrank_models.arrays import Array
from sessionrank_models.search.cases import Case, Document, Turn
from sessionrank_models.search.examples import Example, TrainingExamples, packed
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics

_THINGS = ("lamp", "chair", "boots", "piano", "bread", "camera", "tent", "watch")
_KINDS = ("official", "used", "cheap", "broken")


class TaskSubject(Subject):
    RULE = "the result with the word 'official' in its title is the relevant one"
    STEPS, BATCH = 60, 8

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._folder = tempfile.TemporaryDirectory(prefix="sessionrank-")
        self._encoder = Path(self._folder.name, "encoder")
        fetch_encoder(config.encoder, self._encoder)
        self._tokens, documents = (
            load_tokens(self._encoder),
            (Document("", f"{k} {t}") for k in _KINDS for t in _THINGS),
        )
        self._statistics = Statistics.of(documents, _THINGS)

    def new_network(self) -> Any:
        return self.config.network(load_encoder(self._encoder, self._tokens), self._statistics)

    def training_examples(self) -> TrainingExamples:
        examples = [self._example(case, answer, case.query) for case, answer in zip(*self.new_cases(), strict=True)]
        return TrainingExamples([packed(examples)])

    def new_cases(self) -> tuple[list[Any], list[int]]:
        cases, answers = [], []
        for _ in range(100):
            (before, thing), order = self.random.choice(_THINGS, 2).tolist(), self.random.permutation(len(_KINDS))
            history = (Turn(before, (Document("seen", before, clicked=True),)),) * int(self.random.integers(3))
            cases.append(Case(history, thing, tuple(Document(str(at), f"{_KINDS[at]} {thing}") for at in order)))
            answers.append(int(order.argmin()))
        return cases, answers

    def odd_cases(self) -> list[Any]:
        long = (Turn("long " * 900, (Document("a", "", "text " * 800, True),)),) * 20
        return [
            Case((), "", (Document("a"),)),
            Case(
                (Turn(""), Turn("no click", (Document("a", clicked=False),))), "[SEP]", (Document("a"), Document("b"))
            ),
            Case(long, "q " * 900, (Document("a", "t " * 999),)),
            Case((), "新员工", (Document("a", "培训", "游戏 " * 500),)),
        ]

    def scores(self, cases: Sequence[Any]) -> list[Array]:
        examples = [self.config.example(case, self._tokens, self._statistics) for case in cases]
        ends = np.cumsum([len(case.candidates) for case in cases])
        return np.split(network_scores(self.network, examples, "float32"), ends[:-1])

    def with_other_answers(self) -> Iterator[tuple[Array, Array]]:
        """A training example also holds the labels, and the session's next query."""
        for case in self.new_cases()[0][:3]:
            first, second = (self._example(case, answer, _THINGS[answer]) for answer in (0, 1))
            yield network_scores(self.network, [first], "float32"), network_scores(self.network, [second], "float32")

    def _example(self, case: Case, answer: int, following: str) -> Example:
        example: Example = self.config.example(case, self._tokens, self._statistics, following)
        return replace(example, labels=(np.arange(len(case.candidates)) == answer).astype(np.float32))
