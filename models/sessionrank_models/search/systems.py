"""The scores of a search network, and the config of a model without one."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch

from sessionrank_models.arrays import Array
from sessionrank_models.config import ModelConfig
from sessionrank_models.devices import Precision, mixed_precision
from sessionrank_models.search.examples import Example
from sessionrank_models.search.network import SearchNetwork

_BATCH_TOKENS = 16_384


class Bm25Config(ModelConfig):
    name: Literal["bm25"] = "bm25"


def network_scores(network: SearchNetwork, examples: Sequence[Example], precision: Precision) -> Array:
    """[candidates]."""
    with torch.no_grad(), mixed_precision(precision, next(network.parameters()).device):
        parts = [network.eval().scores(batch).cpu().numpy() for batch in _batches(examples)]
    return np.concatenate([np.empty(0), *parts])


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
