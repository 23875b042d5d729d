"""SHARE (Wang et al. 2021): hypergraph attention over a prefix's sliding windows, then self-attention."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from sessionrank_models.devices import pad_rows
from sessionrank_models.recommend import sparse
from sessionrank_models.recommend.graphs import MAX_NODES, HypergraphBatch, HypergraphSpec
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.step import Step


class ShareConfig(NetworkConfig):
    FIXED_SHAPES: ClassVar[bool] = True

    name: Literal["share"] = "share"
    max_length: int = Field(15, ge=1, le=MAX_NODES)
    context_windows: tuple[Annotated[int, Field(ge=2, le=MAX_NODES)], ...] = (2, 3, 4)
    """Sizes of the sliding windows that make hyperedges. One more hyperedge holds the whole prefix."""
    layers: int = Field(1, ge=1, le=8)
    """Hypergraph attention layers."""

    @property
    def inputs(self) -> HypergraphSpec:
        return HypergraphSpec(
            self.max_length, transitions=False, windows=self.context_windows, neighbours=0, postings=0
        )

    def network(self, items: int) -> "Share":
        return Share(self, items)


class HypergraphAttention(nn.Module):
    """A hyperedge attends to its nodes with a learnt context vector, and a node to its hyperedges with itself."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.context = nn.Linear(size, 1, bias=False)
        self.value, self.query = nn.Linear(size, size, bias=False), nn.Linear(size, size, bias=False)

    def forward(self, batch: HypergraphBatch, nodes: Tensor) -> Tensor:
        """The paper's maps of hyperedges are folded into these two, since a mean commutes with a linear map."""
        up, down, padded = batch.incidence, batch.incidence.reverse, pad_rows(nodes)
        scores, values, queries = (f(padded)[: len(nodes)].float() for f in (self.context, self.value, self.query))
        present = torch.ones(len(up.source), 1, dtype=torch.bool, device=nodes.device)
        edges = sparse.spread(up, sparse.softmax(up, scores.index_select(0, up.source), present), values[:, None])
        weights = sparse.softmax(down, sparse.dots(down, edges, queries[:, None]), present)
        return sparse.spread(down, weights, edges)[:, 0]


class Share(Network):
    def __init__(self, config: ShareConfig, items: int) -> None:
        super().__init__(config, items)
        size = config.dimension
        self.layers = nn.ModuleList(HypergraphAttention(size) for _ in range(config.layers))
        self.query, self.value = nn.Linear(size, size, bias=False), nn.Linear(size, size, bias=False)
        nn.init.eye_(self.value.weight)

    def encode(self, batch: HypergraphBatch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        nodes = inputs.index_select(0, batch.node_input)
        for layer in self.layers:
            nodes = nodes + layer(batch, nodes)
        clicks = nodes.index_select(0, batch.click_node)[:, None]
        query = self.query(clicks.index_select(0, batch.last_click))  # the last click asks
        present = torch.ones(len(clicks), 1, dtype=torch.bool, device=clicks.device)
        weights = sparse.softmax(batch.clicks, sparse.dots(batch.clicks, clicks, query), present)
        return self.value(sparse.spread(batch.clicks, weights, clicks)[:, 0]), 0.0
