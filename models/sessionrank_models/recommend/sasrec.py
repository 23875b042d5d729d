"""SASRec (Kang and McAuley 2018): causal self-attention over up to 200 clicks.

Attention falls off with distance, at a rate of each head's own (ALiBi), in place of the paper's position embeddings.
A click's state is then the same in every prefix that holds it, so a session's prefixes share one pass.
"""

from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.devices import dropout, on_cpu, pad_rows
from sessionrank_models.recommend.batch import Batch
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.recommend.prefixes import MAX_CLICKS
from sessionrank_models.step import Step


class SasRecConfig(NetworkConfig):
    LEARNING_RATE: ClassVar[float] = 3e-3
    FIXED_SHAPES: ClassVar[bool] = True

    name: Literal["sasrec"] = "sasrec"
    max_length: int = Field(MAX_CLICKS, ge=1, le=MAX_CLICKS)
    prefixes_together: int = Field(16, ge=1, le=MAX_CLICKS)
    layers: int = Field(2, ge=1, le=8)
    """Blocks of attention and a feed-forward layer."""
    heads: int = Field(2, ge=1, le=16)
    """Attention heads in a block."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dimension % self.heads:
            raise ValueError(f"dimension ({self.dimension}) must be a multiple of heads ({self.heads})")
        return self

    def network(self, items: int) -> "SasRec":
        return SasRec(self, items)


class Block(nn.Module):
    def __init__(self, dimension: int, heads: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(dimension), nn.Linear(dimension, 3 * dimension))
        self.merge = nn.Linear(dimension, dimension)
        self.feed = nn.Sequential(
            nn.LayerNorm(dimension), nn.Linear(dimension, dimension), nn.ReLU(), nn.Linear(dimension, dimension)
        )
        distance = torch.arange(MAX_CLICKS)[:, None] - torch.arange(MAX_CLICKS)
        slopes = 2.0 ** -torch.linspace(1, 5, heads)[:, None, None]
        self.bias = nn.Buffer((-slopes * distance).masked_fill(distance < 0, -torch.inf), persistent=False)

    def forward(self, states: Tensor, groups: list[Tensor], rows: Tensor, places: Tensor, rate: float) -> Tensor:
        """The new states of some `rows`, which stand at `places` among the groups."""
        triples, attended = self.attend(pad_rows(states)).float(), []
        with torch.autocast(states.device.type, enabled=False):  # in bfloat16, a CPU compiles a kernel for each shape
            for group in groups:
                width = group.shape[1]
                heads = triples.index_select(0, group.flatten()).view(*group.shape, 3, len(self.bias), -1)
                query, key, value = heads.permute(2, 0, 3, 1, 4)
                mixed = F.scaled_dot_product_attention(query, key, value, self.bias[None, :, :width, :width])
                attended.append(mixed.transpose(1, 2).reshape(group.numel(), -1))
        merged = self.merge(pad_rows(torch.cat(attended).index_select(0, places)))
        states = pad_rows(states.index_select(0, rows)) + dropout(merged, rate)
        states = states + dropout(self.feed(states), rate)
        return states[: len(rows)]


class SasRec(Network):
    def __init__(self, config: SasRecConfig, items: int) -> None:
        super().__init__(config, items)
        self.blocks = nn.ModuleList(Block(config.dimension, config.heads) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.dimension)

    def encode(self, batch: Batch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        groups, places = batch.grids(2 if on_cpu(inputs) else 8)
        states, rate = inputs * inputs.shape[1] ** 0.5, self.config.dropout if step else 0.0
        every, last = torch.arange(len(inputs), device=inputs.device), batch.last_input
        for block in self.blocks:
            rows = last if block is self.blocks[-1] else every
            states = block(states, groups, rows, places.index_select(0, rows), rate)
        return self.norm(states), 0.0
