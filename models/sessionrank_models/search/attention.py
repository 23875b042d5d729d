"""Attention over sequences that stand one after another in a matrix, with no padding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def one_by_one(rows: Tensor) -> bool:
    """A CPU attends fastest to each sequence alone, and a GPU to all at once."""
    return rows.device.type == "cpu"


def padded(rows: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """[rows, ...] -> [sequences, longest, ...], and which of those places are filled."""
    filled = torch.arange(max(lengths), device=rows.device) < torch.tensor(lengths, device=rows.device)[:, None]
    return rows.new_zeros(*filled.shape, *rows.shape[1:]).index_put((filled,), rows[: sum(lengths)]), filled


def means(rows: Tensor, lengths: Sequence[int]) -> Tensor:
    """[rows, d] -> [sequences, d]."""
    starts = torch.tensor([0, *lengths[:-1]], device=rows.device).cumsum(0)
    return F.embedding_bag(torch.arange(len(rows), device=rows.device), rows, starts)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, lengths: Sequence[int], asked: Sequence[int]
) -> Tensor:
    """Sequence i has `lengths[i]` keys and `asked[i]` queries. Rows past the last sequence come back as 0."""
    spare = queries.new_zeros(len(queries) - sum(asked), queries.shape[1])
    q, k, v = (rows.unflatten(1, (heads, -1)) for rows in (queries, keys, values))
    if one_by_one(queries):
        parts = (
            rows.split([*counts, len(rows) - sum(counts)])[:-1]
            for rows, counts in ((q, asked), (k, lengths), (v, lengths))
        )
        with torch.autocast("cpu", enabled=False):  # in bfloat16 it is several times slower
            results = [_attention(*(rows[None].float() for rows in one))[0] for one in zip(*parts, strict=True)]
        return torch.cat([*results, spare])
    (q, wanted), (k, filled), (v, _) = padded(q, asked), padded(k, lengths), padded(v, lengths)
    return torch.cat([_attention(q, k, v, filled[:, None, None])[wanted], spare])


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """[sequences, length, heads, c] -> [sequences, length, heads * c]."""
    result = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask)
    return result.transpose(1, 2).flatten(2)


class TransformerLayer(nn.Module):
    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.output = nn.Linear(size, size)
        self.feed_forward = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))

    def forward(self, rows: Tensor, lengths: Sequence[int]) -> Tensor:
        queries, keys, values = self.project(rows).chunk(3, 1)
        rows = rows + self.output(attend(queries, keys, values, self.heads, lengths, lengths))
        return torch.add(rows, self.feed_forward(rows))


class AttentionPool(nn.Module):
    """[sequences, longest, d] -> [sequences, d], by learnt weights or by those that a query gives."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.project = nn.Linear(size, size)
        self.query = nn.Parameter(torch.zeros(size))

    def forward(self, rows: Tensor, filled: Tensor, queries: Tensor | None = None) -> Tensor:
        query = self.query if queries is None else (self.query + queries)[:, None]
        scores = (self.project(rows).tanh() * query).sum(-1).masked_fill(~filled, -torch.inf)
        return torch.einsum("sl,sld->sd", scores.softmax(1), rows)
