"""FGNN (Qiu et al. 2019): weighted graph attention over a prefix's transitions, and a Set2Set readout, on PyG."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.recommend import sparse
from sessionrank_models.recommend.batch import NodeBatch
from sessionrank_models.recommend.inputs import NodeSpec
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.step import Step


class FgnnConfig(NetworkConfig):
    name: Literal["fgnn"] = "fgnn"
    layers: int = Field(1, ge=1, le=8)
    """Weighted graph attention layers. The paper has three."""
    heads: int = Field(1, ge=1, le=16)
    """Attention heads, whose results are averaged. The paper has eight."""
    readout_steps: int = Field(3, ge=1, le=10)
    """How often the readout's GRU attends to the nodes."""

    @property
    def inputs(self) -> NodeSpec:
        return NodeSpec(self.max_length)

    def network(self, items: int) -> "Fgnn":
        return Fgnn(self, items)


class Fgnn(Network):
    """The readout starts from the last click's node. From zeros, as in the paper, it cannot tell which that is."""

    config: FgnnConfig

    def __init__(self, config: FgnnConfig, items: int) -> None:
        from sessionrank_models import pyg  # takes seconds to import, which other models need not pay

        super().__init__(config, items)
        size = config.dimension
        self.layers = nn.ModuleList(
            pyg.nn.GATConv(size, size, config.heads, concat=False, edge_dim=1, fill_value=1.0)
            for _ in range(config.layers)
        )
        self.gru = nn.GRUCell(2 * size, size)
        self.output = nn.Linear(2 * size, size, bias=False)

    def encode(self, batch: NodeBatch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        from sessionrank_models.pyg import coalesce

        nodes, left = inputs.index_select(0, batch.node_input), batch.clicks_after.nonzero()[:, 0]
        transitions = batch.click_node[torch.stack([left, left + 1])]
        edges, counts = coalesce(transitions, nodes.new_ones(len(left), 1), len(nodes))
        for layer in self.layers:
            nodes = nodes + F.relu(layer(nodes, edges, counts)).float()
        return self._read(batch, nodes), 0.0

    def _read(self, batch: NodeBatch, nodes: Tensor) -> Tensor:
        links, everywhere = batch.nodes, nodes.new_ones(len(nodes), 1, dtype=torch.bool)
        last = query = nodes.index_select(0, batch.click_node.index_select(0, batch.last_click))
        joined = torch.cat([last, last], 1)
        for _ in range(self.config.readout_steps):
            query = self.gru(joined, query).float()
            weights = sparse.softmax(links, sparse.dots(links, nodes[:, None], query[:, None]), everywhere)
            joined = torch.cat([query, sparse.spread(links, weights, nodes[:, None])[:, 0]], 1)
        return torch.add(joined[:, nodes.shape[1] :], self.output(joined))
