"""The scores of every search system. Validation, evaluation and serving all come through here."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
import torch

from sessionrank_models.arrays import Array
from sessionrank_models.config import ModelConfig
from sessionrank_models.devices import Precision, mixed_precision
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.examples import Example
from sessionrank_models.search.features import BM25, fused
from sessionrank_models.search.network import SearchNetwork

_BATCH_TOKENS = 16_384


class Bm25Config(ModelConfig):
    name: Literal["bm25"] = "bm25"


def network_scores(network: SearchNetwork, examples: Sequence[Example], precision: Precision) -> Array:
    """[candidates]."""
    with torch.no_grad(), mixed_precision(precision, next(network.parameters()).device):
        parts = [network.eval().scores(batch).cpu().numpy() for batch in _batches(examples)]
    return np.concatenate([np.empty(0), *parts])


def system_scores(
    system: str, words: Callable[[], Lists], of_network: Callable[[str], Array], elm: Elm | None, position: bool
) -> Array:
    """[candidates]. `words` gives their `word_features`, and `of_network` the scores of `first_stage` or `encoder`."""
    if system == "logged":
        return -words().places.astype(np.float64)
    if system == "bm25":
        return words().features[:, BM25].astype(np.float64)
    if system == "two_stage":
        assert elm is not None
        return reranked(elm, words(), of_network("first_stage"), position)
    return of_network(system)


def reranked(elm: Elm, words: Lists, first_stage: Array, position: bool) -> Array:
    lists, rows = fused(words, first_stage, position)
    return elm.scores(lists)[np.argsort(rows)]


def _batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    batch: list[Example] = []
    tokens = 0
    for example in examples:
        batch.append(example)
        if (tokens := tokens + len(example.tokens)) >= _BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch
