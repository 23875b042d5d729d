"""What the item table says of each item, and the part of an item's vector that follows from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.devices import on_cpu, pad_rows
from sessionrank_models.recommend.layers import Derived

NARROW_TAGS = 32
"""If no item has more tags than this, a GPU gives all items the same number."""


@dataclass(frozen=True)
class Content:
    """A tag is one value of a category column, or one step on the scale of a number column."""

    tags: Ragged
    """Each item's."""
    weights: Array
    """Of `tags.values`. An item's weights in one column have unit length."""
    columns: Array
    """Of each tag. Those of categories come first."""
    categories: int
    """How many of the columns are categories."""
    text: Array
    """[items, components] at unit length, or 0 for an item without text."""

    @cached_property
    def described(self) -> Array:
        """Whether anything is known of each item."""
        return np.asarray((self.tags.lengths > 0) | self.text.any(1))


class ContentEncoder(Derived):
    """The sum of an item's tag embeddings and of a linear map of its text vector."""

    def __init__(self, content: Content, dimension: int, init_std: float) -> None:
        super().__init__()
        self.tags = nn.Embedding(max(len(content.columns), 1), dimension, sparse=True)
        self.text = nn.Parameter(torch.randn(dimension, content.text.shape[1]) * init_std)
        nn.init.normal_(self.tags.weight, std=init_std)
        self.width = int(content.tags.lengths.max())
        self.is_narrow = self.width <= NARROW_TAGS
        telling = np.maximum(content.text.any(1), content.described / np.float32(5))  # see `model.id_dropout`
        self.offsets, self.values, self.weights, self.vectors, self.telling = (
            nn.Buffer(torch.from_numpy(array), persistent=False)
            for array in (content.tags.offsets, content.tags.values, content.weights, content.text, telling)
        )

    def forward(self, items: Tensor) -> Tensor:
        first = self.offsets[items]
        counts = self.offsets[items + 1] - first
        if on_cpu(items) or not self.is_narrow:
            starts = counts.cumsum(0) - counts
            shifts = (first - starts).repeat_interleave(counts)
            at = shifts + torch.arange(len(shifts), device=items.device)
            tags, place = self.values[at].long().unique(return_inverse=True)
            bags = F.embedding_bag(place, self.tags(tags), starts, mode="sum", per_sample_weights=self.weights[at])
        else:  # an item's spare places repeat its last tag, with no weight
            places = torch.arange(self.width, device=items.device)
            at = first[:, None] + torch.minimum(places, counts[:, None] - 1)
            weights = self.weights[at] * (places < counts[:, None])
            bags = (self.tags(self.values[at].long()) * weights[..., None]).sum(1)
        if not self.text.numel():
            return bags
        return bags + F.linear(pad_rows(self.vectors.index_select(0, items)), self.text)[: len(items)]
