"""DHCN (Xia et al. 2021): convolution over the hypergraph whose hyperedges are the training sessions.

The paper convolves the whole catalogue at every step, and builds its line graph within the batch, where a longer
prefix shows a shorter one its target. Here both channels work on one prefix and its nearest training sessions.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from sessionrank_models.devices import pad_rows
from sessionrank_models.recommend.graphs import MAX_NODES, HypergraphBatch, HypergraphSpec
from sessionrank_models.recommend.layers import AdditiveAttention, contrastive_loss, mean, tanh
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.step import Step


class DhcnConfig(NetworkConfig):
    FIXED_SHAPES: ClassVar[bool] = True

    name: Literal["dhcn"] = "dhcn"
    max_length: int = Field(15, ge=1, le=MAX_NODES)
    neighbours: int = Field(4, ge=1, le=64)
    """Training sessions that a prefix is linked to in the line graph."""
    postings: int = Field(100, ge=1)
    """How many sessions of each item are searched for those neighbours."""
    contrastive_weight: float = Field(0.01, ge=0)
    """β, the weight of the contrastive loss between the two channels. 0 switches it off."""

    @property
    def inputs(self) -> HypergraphSpec:
        return HypergraphSpec(self.max_length, False, (), self.neighbours, self.postings)

    def network(self, items: int) -> "Dhcn":
        return Dhcn(self, items)


class Dhcn(Network):
    """Each channel is the mean of its input and of one convolution, which has no weights."""

    config: DhcnConfig

    def __init__(self, config: DhcnConfig, items: int) -> None:
        super().__init__(config, items)
        size = config.dimension
        self.positions = nn.Parameter(torch.randn(config.max_length, size) * 0.1)
        self.place = nn.Linear(size, size)
        self.attention = AdditiveAttention(size, size)

    def encode(self, batch: HypergraphBatch, inputs: Tensor, step: Step | None) -> tuple[Tensor, Tensor | float]:
        nodes = inputs.index_select(0, batch.node_input)
        own = mean(batch.nodes, nodes)
        others = mean(batch.of_neighbour, self.item_vectors(batch.neighbour_items))[batch.neighbours]  # [B, n, d]
        weights = torch.cat([torch.ones_like(batch.overlaps[:, :1]), batch.overlaps], 1)
        edges = torch.cat([own[:, None], others], 1)  # the prefix's own hyperedge, and its neighbours'

        nodes = (nodes + self._mean_of_edges(batch, edges)) / 2
        clicks = nodes.index_select(0, batch.click_node)
        placed = self.place(pad_rows(clicks))[: len(clicks)] + self.positions.index_select(0, batch.clicks_after)
        within = self.attention(batch, tanh(placed), mean(batch.clicks, clicks), values=clicks)
        if not (step and self.config.contrastive_weight):
            return within, 0.0
        between = (own + (weights[..., None] * edges).sum(1) / weights.sum(1, keepdim=True)) / 2
        return within, self.config.contrastive_weight * contrastive_loss(within, between, step)

    def _mean_of_edges(self, batch: HypergraphBatch, edges: Tensor) -> Tensor:
        """[B, 1 + n, d] -> [N, d]: for each node, the mean of the hyperedges that hold its item."""
        prefix, links = batch.nodes.target, batch.of_neighbour
        catalogue = len(self.items.weight)
        held = (links.target * catalogue + batch.neighbour_items).sort().values
        wanted = batch.neighbours[prefix] * catalogue + batch.inputs[batch.node_input, None]  # [N, n]
        found = held[torch.searchsorted(held, wanted).clamp_(max=len(held) - 1)] == wanted
        holds = nn.functional.pad((found & (batch.overlaps[prefix] > 0)).float(), (1, 0), value=1.0)
        return (holds[..., None] * edges.index_select(0, prefix)).sum(1) / holds.sum(1, keepdim=True)
