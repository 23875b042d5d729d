"""Parts of the networks that read a session and a candidate apart, and then match their vectors."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from sessionrank_models.devices import dropout
from sessionrank_models.search.encoder import Encoder
from sessionrank_models.search.network import SearchConfig

_MAXOUT_PIECES = 2


def in_float32[Method: Callable[..., Any]](method: Method) -> Method:
    """On a CPU these small networks gain nothing from bfloat16, in which padding would change their scores."""
    return cast(Method, torch.autocast("cpu", enabled=False)(method))


class MatchingConfig(SearchConfig):
    dimension: int = Field(128, ge=4, le=2048, multiple_of=4)
    """Size of the network's vectors."""


class WordVectors(nn.Module):
    """The encoder's word embeddings, which stay as they are, through a learnt map. The models' own tokens are 0."""

    def __init__(self, config: MatchingConfig, encoder: Encoder) -> None:
        super().__init__()
        self.table = nn.Buffer(encoder.words.detach(), persistent=False)
        self.project = nn.Linear(self.table.shape[1], config.dimension)
        self.dropout = config.dropout

    def forward(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """[tokens, d], one text after another."""
        numbers = torch.tensor([token for text in texts for token in text], device=self.table.device)
        distinct, places = numbers.unique(return_inverse=True)
        rows = nn.functional.layer_norm(self.table[distinct.clamp(min=0)], self.table.shape[1:])
        rows = self.project(rows * (distinct >= 0)[:, None]).index_select(0, places)
        return dropout(rows, self.dropout) if self.training else rows


class Matcher(nn.Module):
    """A maxout network on [u, d, |u − d|, u ⊙ d]."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(4 * size, _MAXOUT_PIECES * size), nn.Linear(size, 1)

    def forward(self, sessions: Tensor, documents: Tensor, counts: Sequence[int]) -> Tensor:
        """Session i has `counts[i]` of the documents."""
        u, d = sessions.repeat_interleave(torch.tensor(counts, device=sessions.device), 0), documents
        pieces = self.hidden(torch.cat([u, d, (u - d).abs(), u * d], 1)).unflatten(1, (-1, _MAXOUT_PIECES))
        return torch.flatten(self.output(pieces.amax(-1)))
