"""SR-GNN (Wu et al. 2019): one gated step over the directed graph of a prefix's transitions, on PyG."""

from typing import Literal

import torch
from torch import Tensor, nn

from sessionrank_models.devices import pad_rows
from sessionrank_models.recommend.batch import NodeBatch
from sessionrank_models.recommend.inputs import NodeSpec
from sessionrank_models.recommend.layers import AdditiveAttention
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.step import Step


class SrGnnConfig(NetworkConfig):
    name: Literal["sr-gnn"] = "sr-gnn"

    @property
    def inputs(self) -> NodeSpec:
        return NodeSpec(self.max_length)

    def network(self, items: int) -> "SrGnn":
        return SrGnn(self, items)


class SrGnn(Network):
    def __init__(self, config: SrGnnConfig, items: int) -> None:
        from sessionrank_models.pyg import SimpleConv  # takes seconds to import, which other models need not pay

        super().__init__(config, items)
        size = config.dimension
        self.average = SimpleConv(aggr="mean")
        self.incoming, self.outgoing = nn.Linear(size, size), nn.Linear(size, size)
        self.gate = nn.GRUCell(2 * size, size)
        self.attention = AdditiveAttention(size, size)
        self.hybrid = nn.Linear(2 * size, size, bias=False)

    def encode(self, batch: NodeBatch, inputs: Tensor, step: Step | None) -> tuple[Tensor, float]:
        from sessionrank_models.pyg import coalesce

        nodes, left = pad_rows(inputs.index_select(0, batch.node_input)), batch.clicks_after.nonzero()[:, 0]
        edges = coalesce(batch.click_node[torch.stack([left, left + 1])], num_nodes=len(nodes))
        messages = [self.average(self.incoming(nodes), edges), self.average(self.outgoing(nodes), edges.flip(0))]
        clicks = self.gate(torch.cat(messages, 1), nodes).float().index_select(0, batch.click_node)  # eq. 1-5
        last = clicks.index_select(0, batch.last_click)
        return self.hybrid(torch.cat([last, self.attention(batch, clicks, last)], 1)), 0.0  # eq. 6-7
