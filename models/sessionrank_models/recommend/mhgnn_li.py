"""MHGNN-LI: Li et al., "Multi-hypergraph Neural Network with Fusion of Location Information for
Session-based Recommendation". Equation numbers are the paper's.

Shapes: B prefixes, T clicks, R run inputs, N nodes, E hyperedges, I incidences; d = K chunks of c numbers.
"""

from typing import Annotated, ClassVar, Literal, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.config import Space
from sessionrank_models.devices import pad_rows
from sessionrank_models.recommend import sparse
from sessionrank_models.recommend.graphs import MAX_NODES, HypergraphBatch, HypergraphSpec
from sessionrank_models.recommend.layers import Derived, contrastive_loss, gru_states, mean, tanh
from sessionrank_models.recommend.network import Network, NetworkConfig
from sessionrank_models.recommend.prefixes import MAX_CLICKS
from sessionrank_models.recommend.sparse import Links
from sessionrank_models.step import Step

Window = Annotated[int, Field(ge=2, le=MAX_NODES)]
PROTOTYPE_ROWS = 65_536
"""An interest's prototype is the mean over the catalogue, or over this many evenly spaced items of it."""


class HypergraphConfig(NetworkConfig):
    FIXED_SHAPES: ClassVar[bool] = True
    SPACE: ClassVar[Space] = {
        "model.interest_weight": {"loguniform": [1e-5, 1.0]},
        "model.contrastive_weight": {"loguniform": [1e-3, 1.0]},
        "model.layers": {"choice": [1, 2, 3]},
    }

    max_length: int = Field(15, ge=1, le=MAX_NODES)
    layers: int = Field(1, ge=1, le=8)
    """Depth of both channels."""
    interests: int = Field(5, ge=1)
    """K, the number of chunks that an embedding is cut into."""
    interest_weight: float = Field(1e-4, ge=0)
    """λ, the weight of the interest classifier's loss. 0 switches it off."""
    contrastive_weight: float = Field(0.01, ge=0)
    """ω, the weight of the contrastive loss between the two channels. 0 switches it off."""
    hypergraph: bool = True
    """The channel within a session. Off, the line graph alone ranks."""
    transition_edges: bool = True
    """Hyperedges of an item with those that led to it, and with those that it led to."""
    context_windows: tuple[Window, ...] = (2, 3, 4)
    """Sizes of the sliding windows that make context hyperedges. `[]` switches them off."""
    interest_edges: bool = True
    """A hyperedge for each interest, of the items nearest to its prototype."""
    sparsity: float = Field(0.4, ge=0, le=1)
    """ε: an interest hyperedge joins ⌊εn⌋ + 1 of a session's n items."""
    attention: bool = True
    """Attention from nodes to hyperedges and back. Off, both take plain means."""
    residual: bool = True
    """Add a hypergraph layer's input to its output."""
    gru: bool = True
    """The GRU and its fusion with the hypergraph's vectors."""
    positions: bool = True
    """Reverse position embeddings in the readout."""
    soft_attention: bool = True
    """The soft-attention readout. Off, a session is the mean of its clicks."""
    line_graph: bool = True
    """The channel between sessions."""
    self_gating: bool = True
    """Gate the embeddings that the line graph reads."""
    neighbours: int = Field(4, ge=1, le=64)
    """Training sessions that a prefix is linked to in the line graph."""
    postings: int = Field(100, ge=1)
    """How many sessions of each item are searched for those neighbours."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dimension % self.interests:
            raise ValueError(f"dimension ({self.dimension}) must be a multiple of interests ({self.interests})")
        if not (self.hypergraph or self.line_graph):
            raise ValueError("hypergraph and line_graph cannot both be off")
        return self

    @property
    def inputs(self) -> HypergraphSpec:
        within = (self.transition_edges, self.context_windows) if self.hypergraph else (False, ())
        between = (self.neighbours, self.postings) if self.line_graph else (0, 0)
        return HypergraphSpec(self.max_length, *within, *between)

    def network(self, items: int) -> "MhgnnLi":
        return MhgnnLi(self, items)


class MhgnnLiConfig(HypergraphConfig):
    name: Literal["mhgnn-li"] = "mhgnn-li"
    prefixes_together: int = Field(16, ge=1, le=MAX_CLICKS)


class HideConfig(HypergraphConfig):
    """HIDE (Li et al. 2022), which MHGNN-LI extends with the GRU, the line graph and the contrastive loss."""

    SPACE: ClassVar[Space] = {key: HypergraphConfig.SPACE[key] for key in ("model.interest_weight", "model.layers")}

    name: Literal["hide"] = "hide"
    context_windows: tuple[Window, ...] = (2, 3, 4, 5, 6)
    gru: bool = False
    line_graph: bool = False
    contrastive_weight: float = Field(0.0, ge=0)


class ChunkLinear(Derived):
    """A linear map of its own for each chunk: [rows, K * c] -> [rows, K * out]."""

    def __init__(self, chunks: int, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(chunks, outputs, inputs).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(chunks * outputs)) if bias else None
        self.diagonal = nn.Buffer(torch.eye(chunks)[:, None, :, None], persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        # One product with a block-diagonal matrix is faster than K small ones.
        matrix = self.derived(lambda: (self.weight[:, :, None] * self.diagonal).flatten(2).flatten(0, 1))
        return F.linear(rows, matrix, self.bias)


class HypergraphLayer(nn.Module):
    """Eq. 5-7, within each chunk."""

    def __init__(self, chunks: int, size: int, attention: bool) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(2, chunks, size)) if attention else None

    def forward(self, batch: HypergraphBatch, nodes: Tensor, present: Tensor) -> Tensor:
        """[N, K, c] -> [N, K, c]. `present` [I, K] says which incidences each chunk's hypergraph has."""
        up, down = batch.incidence, batch.incidence.reverse
        even = torch.zeros_like(present, dtype=torch.float32)
        centres = sparse.spread(up, sparse.softmax(up, even, present), nodes)  # [E, K, c]
        if self.queries is None:
            return sparse.spread(down, sparse.softmax(down, even, present), centres)
        scores = F.leaky_relu(sparse.dots(up, nodes * self.queries[0], centres), 0.2)
        edges = sparse.spread(up, sparse.softmax(up, scores, present), nodes)  # eq. 5-6
        session = mean(batch.nodes, nodes.flatten(1)).index_select(0, batch.nodes.target).view_as(nodes)
        scores = F.leaky_relu(sparse.dots(down, edges, (nodes + session) * self.queries[1]), 0.2)
        return sparse.spread(down, sparse.softmax(down, scores, present), edges)  # eq. 7


class GruFusion(nn.Module):
    """Eq. 1-4 and 12-15: each click is a blend of its node and of the GRU's state after it."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.gru = nn.GRUCell(dimension, dimension)
        self.project = nn.Linear(dimension, dimension)
        self.query = nn.Linear(dimension, 1, bias=False)

    def forward(self, batch: HypergraphBatch, inputs: Tensor, nodes: Tensor) -> Tensor:
        both = pad_rows(torch.cat([nodes, gru_states(self.gru, batch, inputs)]))
        importance = self.query(tanh(self.project(both))).float()  # eq. 12-13
        source = torch.stack([batch.click_node, batch.click_input + len(nodes)], 1).flatten()
        weights = importance.index_select(0, source).view(-1, 2).softmax(1).view(-1, 1)  # eq. 14
        clicks = batch.clicks.source[:, None].expand(-1, 2).flatten()
        links = Links(source, clicks, len(both), batch.clicks.sources, torch.tensor([0, len(source)]))
        return sparse.spread(links, weights, both[:, None])[:, 0]  # eq. 15


class Readout(nn.Module):
    """Eq. 16-19, within each chunk. A map of two joined vectors is written as the sum of two maps."""

    def __init__(self, config: HypergraphConfig) -> None:
        super().__init__()
        chunks, size = config.interests, config.dimension // config.interests
        self.w1, self.w2_mean, self.w2_last = (ChunkLinear(chunks, size, size) for _ in range(3))
        self.w3, self.w4, self.w5 = (ChunkLinear(chunks, size, size, bias=True) for _ in range(3))
        self.q3, self.q4, self.q5 = (ChunkLinear(chunks, size, 1) for _ in range(3))
        # W1's half for positions is folded into their table.
        self.positions = (
            nn.Parameter(torch.randn(config.max_length, config.dimension) * 0.1) if config.positions else None
        )

    def forward(self, batch: HypergraphBatch, clicks: Tensor) -> Tensor:
        """[T, d] -> [B, d]."""
        padded, prefix = pad_rows(clicks), pad_rows(batch.clicks.target)
        z = self.w1(padded)
        if self.positions is not None:
            z = z + self.positions.index_select(0, pad_rows(batch.clicks_after)).to(z.dtype)
        last = clicks.index_select(0, batch.last_click)
        session = self.w2_mean(mean(batch.clicks, clicks)) + self.w2_last(last)  # eq. 17
        weights = (
            self.q3(self.w3(padded * session.float().index_select(0, prefix)).sigmoid()).float()
            + self.q4(self.w4(session).sigmoid()).float().index_select(0, prefix)
            + self.q5(self.w5(tanh(z)).sigmoid())
        )
        weights = weights[: len(clicks)]  # eq. 18: [T, K]
        return sparse.spread(batch.clicks, weights, clicks.view(*weights.shape, -1)).flatten(1)  # eq. 19


class LineGraph(nn.Module):
    """Eq. 10-11 on the graph of one prefix and its neighbours, so that no prefix of a batch meets another."""

    def __init__(self, config: HypergraphConfig) -> None:
        super().__init__()
        self.gate = nn.Linear(config.dimension, config.dimension) if config.self_gating else None
        self.layers = nn.ModuleList(
            nn.Linear(config.dimension, config.dimension, bias=False) for _ in range(config.layers)
        )

    def gated(self, rows: Tensor) -> Tensor:
        return rows if self.gate is None else rows * self.gate(pad_rows(rows))[: len(rows)].sigmoid()

    def forward(self, batch: HypergraphBatch, inputs: Tensor, neighbour_items: Tensor) -> Tensor:
        own = mean(batch.nodes, self.gated(inputs).index_select(0, batch.node_input))
        with torch.no_grad():
            others = mean(batch.of_neighbour, self.gated(neighbour_items))[batch.neighbours]  # [B, n, d]
        overlaps, total = batch.overlaps[..., None], own
        for depth, layer in enumerate(self.layers, 1):
            mixed = (own + (overlaps * others).sum(1)) / (1 + overlaps.sum(1))
            if depth < len(self.layers):
                others = layer((others + overlaps * own[:, None]) / (1 + overlaps))
            own = layer(mixed)
            total = total + own
        return total / (len(self.layers) + 1)


class MhgnnLi(Network, Derived):
    config: HypergraphConfig

    def __init__(self, config: HypergraphConfig, items: int) -> None:
        super().__init__(config, items)
        chunks, size, within = config.interests, config.dimension // config.interests, config.hypergraph
        has_edges = within and (config.transition_edges or config.context_windows or config.interest_edges)
        self.layers = nn.ModuleList(
            HypergraphLayer(chunks, size, config.attention) for _ in range(config.layers if has_edges else 0)
        )
        self.classifier = nn.Linear(size, chunks) if within and config.interest_weight else None
        self.fusion = GruFusion(config.dimension) if within and config.gru else None
        self.readout = Readout(config) if within and config.soft_attention else None
        self.line_graph = LineGraph(config) if config.line_graph else None

    def encode(self, batch: HypergraphBatch, inputs: Tensor, step: Step | None) -> tuple[Tensor, Tensor | float]:
        between = None
        if self.line_graph is not None:
            between = self.line_graph(batch, inputs, self.item_vectors(batch.neighbour_items))
            if not self.config.hypergraph:
                return between, 0.0
        nodes = self._convolve(batch, inputs.index_select(0, batch.node_input))
        clicks = self.fusion(batch, inputs, nodes) if self.fusion else nodes.index_select(0, batch.click_node)
        within = self.readout(batch, clicks) if self.readout else mean(batch.clicks, clicks)
        extra: Tensor | float = 0.0
        if step and self.classifier:
            extra += self.config.interest_weight * _interest_loss(self.classifier, batch, nodes, step)
        if between is None:
            return within, extra
        if step and self.config.contrastive_weight:
            extra += self.config.contrastive_weight * contrastive_loss(within, between, step)  # eq. 25
        return within + between, extra  # eq. 20

    def _convolve(self, batch: HypergraphBatch, nodes: Tensor) -> Tensor:
        nodes = nodes.view(len(nodes), self.config.interests, -1)
        present = torch.ones(len(batch.incidence.source), nodes.shape[1], dtype=torch.bool, device=nodes.device)
        present.index_fill_(0, batch.interest_link, False)
        if self.config.interest_edges:
            present[batch.interest_link] = self._interest_members(batch, nodes)
        for layer in self.layers:
            nodes = nodes + layer(batch, nodes, present) if self.config.residual else layer(batch, nodes, present)
        return nodes.flatten(1)

    @torch.no_grad()
    def _interest_members(self, batch: HypergraphBatch, nodes: Tensor) -> Tensor:
        """[N, K]: whether a node is among its prefix's ⌊εn⌋ + 1 nearest to each interest's prototype."""
        table = self.items.weight
        prototypes = self.derived(lambda: table[:: -(-len(table) // PROTOTYPE_ROWS)].mean(0)).view(nodes.shape[1:])
        nearness = (nodes * prototypes).sum(-1) / nodes.norm(dim=-1).clamp_(min=1e-12)
        prefix, counts = batch.nodes.target, batch.nodes.parts.diff()
        padded = nearness.new_full((len(counts), nodes.shape[1], self.config.max_length), -torch.inf)
        padded[prefix, :, batch.nodes.source - batch.nodes.parts[prefix]] = nearness
        nearer = (padded.index_select(0, prefix) > nearness[..., None]).sum(-1, dtype=torch.uint8)
        return cast(Tensor, nearer <= (self.config.sparsity * counts.double() + 1e-9)[prefix, None])


def _interest_loss(classifier: nn.Linear, batch: HypergraphBatch, nodes: Tensor, step: Step) -> Tensor:
    """Eq. 8-9: tell from a session's mean in chunk k that it is chunk k."""
    chunks = mean(batch.nodes, nodes)[: step.rows].unflatten(1, (classifier.out_features, -1))
    return cast(Tensor, -classifier(chunks).float().mT.log_softmax(1).diagonal(dim1=1, dim2=2).sum())
