"""A sentence encoder, whose vectors say how near a candidate is to the query and to the session so far."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from sessionrank_models.arrays import Array
from sessionrank_models.search.attention import means
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.encoder import Encoder, Input

MAX_TOKENS = 160
BATCH_TOKENS = 2048
KEPT_VECTORS = 100_000
"""Of the texts that were last met."""
FADING = 0.6
NEARNESS = (
    *("the query", "the last queries", "the query and the last title", "the query before", "earlier queries"),
    *("earlier clicks", "the last clicks"),
)
"""What a candidate's vector is compared with."""


class Retriever:
    def __init__(self, encoder: Encoder, pools_first: bool) -> None:
        """A text's vector is the mean of its tokens' states or, if `pools_first`, the state of the first."""
        self._encoder, self._pools_first = encoder.eval(), pools_first
        self._kept: OrderedDict[int, Array] = OrderedDict()

    def vectors(self, texts: Sequence[str]) -> Array:
        """[texts, size] at unit length, as half floats. A vector does not depend on the other texts."""
        found = {text: self._kept.pop(hash(text), None) for text in dict.fromkeys(texts)}
        new = [text for text, vector in found.items() if vector is None]
        found |= dict(zip(new, self._embedded(new), strict=True))
        self._kept.update((hash(text), vector) for text, vector in found.items() if vector is not None)
        while len(self._kept) > KEPT_VECTORS:
            self._kept.popitem(last=False)
        return np.array([found[text] for text in texts], np.float16).reshape(len(texts), self._encoder.size)

    def nearness(self, cases: Sequence[Case], stored: Callable[[Document], Array | None]) -> Array:
        """[candidates, NEARNESS] cosines. `stored` gives a document's vector if it need not be computed."""
        documents = {
            document.content: stored(document)
            for case in cases
            for document in (*case.candidates, *(result for turn in case.history for result in turn.clicked))
        }
        texts = [text for text, vector in documents.items() if vector is None]
        texts += [text for case in cases for text in (*_questions(case), *(turn.query for turn in case.history))]
        known = documents | dict(zip(texts, self.vectors(texts), strict=True))

        def of(some: Iterable[str]) -> Array:
            return np.array([known[text] for text in some], np.float32).reshape(-1, self._encoder.size)

        return np.concatenate([np.empty((0, len(NEARNESS)), np.float32), *(_nearness(case, of) for case in cases)])

    @torch.no_grad()
    def _embedded(self, texts: Sequence[str]) -> Iterable[Array]:
        tokens, batch, size = self._encoder.tokens, list[Input](), 0
        for number, text in enumerate(texts, 1):
            row = [*tokens.opening, *tokens.of(text)[: min(MAX_TOKENS, tokens.positions - 2)], *tokens.closing]
            batch.append(Input(row, len(row)))
            if (size := size + len(row)) >= BATCH_TOKENS or number == len(texts):
                states = self._encoder(batch, whole=not self._pools_first)[1]
                pooled = states if self._pools_first else means(states, [len(row) for row, _ in batch])
                yield from map(np.copy, torch.nn.functional.normalize(pooled).half().cpu().numpy())
                batch, size = [], 0


def _questions(case: Case) -> list[str]:
    """The query alone, after the two before it, and after the title that was last clicked."""
    titles = [document.heading[:200] for turn in case.history[-1:] for document in turn.clicked[:1]]
    return [" ".join([*before, case.query]) for before in ([], [turn.query for turn in case.history[-2:]], titles)]


def _nearness(case: Case, of: Callable[[Iterable[str]], Array]) -> Array:
    def mean(texts: Sequence[tuple[int, str]]) -> Array:
        """Each text with how many turns back it lies. Without any it is 0."""
        weights = np.array([FADING**back for back, _ in texts], np.float32)
        return np.asarray((weights / (weights.sum() or 1)) @ of(text for _, text in texts))

    turns = list(enumerate(reversed(case.history)))
    queries = [(back, turn.query) for back, turn in turns]
    clicks = [(back, document.content) for back, turn in turns for document in turn.clicked]
    earlier = map(mean, (queries[:1], queries, clicks, [click for click in clicks if not click[0]]))
    return np.asarray(
        of(candidate.content for candidate in case.candidates) @ np.vstack([of(_questions(case)), *earlier]).T
    )
