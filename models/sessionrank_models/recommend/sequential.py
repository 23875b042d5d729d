"""The baselines that read a prefix as a sequence: FPMC, GRU4Rec, NARM and STAMP.

Each is its paper's encoder alone. Embeddings, scores and the loss are those that all networks share.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from sessionrank_models.arrays import Array
from sessionrank_models.devices import dropout, of_each
from sessionrank_models.recommend.batch import Batch
from sessionrank_models.recommend.layers import AdditiveAttention, gru_states, mean, tanh
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.recommend.prefixes import MAX_CLICKS
from sessionrank_models.step import Step


class RecurrentConfig(NetworkConfig):
    FIXED_SHAPES: ClassVar[bool] = True

    prefixes_together: int = Field(16, ge=1, le=MAX_CLICKS)


class FpmcConfig(NetworkConfig):
    name: Literal["fpmc"] = "fpmc"

    def network(self, items: int) -> "Fpmc":
        return Fpmc(self, items)


class Fpmc(Network):
    """Rendle et al. 2010. Sessions have no users, which leaves the factorised transition from the last click."""

    def __init__(self, config: FpmcConfig, items: int) -> None:
        super().__init__(config, items)
        # Equal tables start every item as its own likeliest successor, which a rare one could not learn.
        self.origins = nn.Embedding(items, config.dimension, sparse=True, _weight=self.items.weight.detach().clone())

    def encode(self, batch: Batch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        last = batch.inputs.index_select(0, batch.last_input)
        origins = of_each(lambda items: self.origins(items) + (self.content(items) if self.content else 0), last)
        return dropout(origins, self.config.dropout if step else 0), 0.0

    def forget(self, items: Array) -> None:
        super().forget(items)
        self.origins.weight.detach()[torch.from_numpy(items)] = 0


class Gru4RecConfig(RecurrentConfig):
    name: Literal["gru4rec"] = "gru4rec"

    def network(self, items: int) -> "Gru4Rec":
        return Gru4Rec(self, items)


class Gru4Rec(Network):
    """Hidasi et al. 2016: a GRU's state after the last click."""

    def __init__(self, config: Gru4RecConfig, items: int) -> None:
        super().__init__(config, items)
        self.gru = nn.GRUCell(config.dimension, config.dimension)

    def encode(self, batch: Batch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        return gru_states(self.gru, batch, inputs).index_select(0, batch.last_input), 0.0


class NarmConfig(RecurrentConfig):
    name: Literal["narm"] = "narm"

    def network(self, items: int) -> "Narm":
        return Narm(self, items)


class Narm(Network):
    """Li et al. 2017: the last GRU state joined to an attended sum of all states, then a bilinear match."""

    def __init__(self, config: NarmConfig, items: int) -> None:
        super().__init__(config, items)
        self.gru = nn.GRUCell(config.dimension, config.dimension)
        self.attention = AdditiveAttention(config.dimension, config.dimension)
        self.bilinear = nn.Linear(2 * config.dimension, config.dimension, bias=False)

    def encode(self, batch: Batch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        states = gru_states(self.gru, batch, inputs).index_select(0, batch.click_input)
        last = states.index_select(0, batch.last_click)
        return self.bilinear(torch.cat([last, self.attention(batch, states, last)], 1)), 0.0


class StampConfig(NetworkConfig):
    FIXED_SHAPES: ClassVar[bool] = True

    name: Literal["stamp"] = "stamp"

    def network(self, items: int) -> "Stamp":
        return Stamp(self, items)


class Stamp(Network):
    """Liu et al. 2018: the product of a general interest, attended from the clicks, and the last click's."""

    def __init__(self, config: StampConfig, items: int) -> None:
        super().__init__(config, items)
        self.attention = AdditiveAttention(config.dimension, 2 * config.dimension)
        self.general, self.current = (nn.Linear(config.dimension, config.dimension) for _ in range(2))

    def encode(self, batch: Batch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        clicks = inputs.index_select(0, batch.click_input)
        last = clicks.index_select(0, batch.last_click)
        memory = self.attention(batch, clicks, torch.cat([last, mean(batch.clicks, clicks)], 1))
        return tanh(self.general(memory).float()) * tanh(self.current(last).float()), 0.0
