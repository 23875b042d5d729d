"""What neural next-item models share: the item encoder, the scores and the softmax loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.arrays import Array
from sessionrank_models.config import Space, TrainedConfig
from sessionrank_models.devices import dropout, of_each, on_cpu, pad_rows
from sessionrank_models.recommend.batch import Batch
from sessionrank_models.recommend.content import Content, ContentEncoder
from sessionrank_models.recommend.inputs import InputSpec
from sessionrank_models.recommend.marks import MarkEmbedding
from sessionrank_models.recommend.prefixes import MAX_CLICKS
from sessionrank_models.step import Step

_LOG2_E = float(np.log2(np.e))


class NetworkConfig(TrainedConfig):
    TASK: ClassVar[str] = "recommend"
    EPOCHS: ClassVar[int] = 5
    LEARNING_RATE: ClassVar[float] = 5e-3
    BATCH_SIZES: ClassVar[tuple[int, int]] = (64, 1024)
    WORKER_BATCH: ClassVar[int] = 64
    THREAD_BATCH: ClassVar[int] = 100
    FIXED_SHAPES: ClassVar[bool] = False
    """Whether `encode` takes a padded batch, and never waits for a value. A GPU then replays its step as one graph."""
    SPACE: ClassVar[Space] = {
        "train.learning_rate": {"loguniform": [1e-3, 2e-2]},
        "model.dropout": {"uniform": [0.0, 0.5]},
        "model.scale": {"uniform": [8.0, 24.0]},
    }

    dimension: int = Field(100, ge=1, le=4096)
    """Size of an item's embedding."""
    max_length: int = Field(15, ge=1, le=MAX_CLICKS)
    """How many of the latest clicks the network reads."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout on the embeddings of those clicks."""
    similarity: Literal["cosine", "dot"] = "cosine"
    """How a session's vector meets an item's."""
    scale: float = Field(15.0, gt=0)
    """What a cosine is multiplied by."""
    negatives: int = Field(2048, ge=0)
    """Items drawn each step for the sampled softmax. 0, or a smaller catalogue, gives the full softmax."""
    prefixes_together: int = Field(1, ge=1, le=MAX_CLICKS)
    """So many consecutive prefixes of a session stay together in a batch, and share the work on their clicks.
    That is faster, and may rank a little better or worse."""
    id_dropout: float = Field(0.2, ge=0, lt=1)
    """With an item table: the share of items that go without their id embedding in a step, as cold items must.
    Items without text are hard to tell apart, and do so a fifth as often."""
    init_std: float = Field(0.02, gt=0)
    """Standard deviation of the initial embeddings."""

    @property
    def inputs(self) -> InputSpec:
        """What the network reads."""
        return InputSpec(self.max_length)

    @abstractmethod
    def network(self, items: int) -> "Network":
        """A new network for a catalogue of so many items."""


class Network(nn.Module, ABC):
    """A subclass turns a batch into one vector for each prefix."""

    def __init__(self, config: NetworkConfig, items: int) -> None:
        super().__init__()
        self.config = config
        self.items = nn.Embedding(items, config.dimension, sparse=True)
        nn.init.normal_(self.items.weight, std=config.init_std)
        self.content: ContentEncoder | None = None
        self.marks: MarkEmbedding | None = None
        self.set_popularity(np.ones(items))

    @abstractmethod
    def encode(self, batch: Any, inputs: Tensor, step: Step | None) -> tuple[Tensor, Tensor | float]:
        """The batch that `config.inputs` makes, with its inputs embedded [R, d],
        -> prefix vectors [B, d] and, in a training step, the summed extra loss."""

    def extend(self, content: Content | None, marked: bool) -> None:
        """Let items have content, and clicks marks. A subclass sees neither but in its embedded inputs."""
        if content:
            self.content = ContentEncoder(content, self.config.dimension, self.config.init_std)
        if marked:
            self.marks = MarkEmbedding(self.config.dimension)

    @torch.no_grad()
    def forget(self, items: Array) -> None:
        """These items have no id embedding until a step reads them."""
        self.items.weight[torch.from_numpy(items)] = 0

    def load_grown(self, saved: Mapping[str, Tensor]) -> None:
        """Take saved weights, whose items and tags are the first of this network's. Other shapes raise RuntimeError.

        Content and marks that the saved network did not have start afresh.
        """
        fresh = {name: value for name, value in self.state_dict().items() if name.startswith(("content.", "marks."))}
        grown = {
            f"{name}.weight": torch.cat([rows := saved[f"{name}.weight"], table.weight[len(rows) :].detach()])
            for name, table in self.named_modules()
            if isinstance(table, nn.Embedding) and f"{name}.weight" in saved
        }
        kept = {name: value for name, value in saved.items() if name in fresh or not name.startswith("marks.")}
        self.load_state_dict(fresh | kept | grown)

    def set_popularity(self, counts: Array) -> None:
        """Negatives are drawn in proportion to the square root of these counts. A cold item is never one."""
        cold = (
            (counts == 0) & ~self.items.weight.detach().any(1).numpy() if self.content else np.zeros(len(counts), bool)
        )
        weights = np.sqrt(np.maximum(counts[~cold], 1.0))
        chance, draws = weights / weights.sum(), self.config.negatives
        self._is_sampled = 0 < draws < len(chance)
        among_them = -np.expm1(draws * np.log1p(-chance)) if self._is_sampled else np.ones_like(chance)
        self._drawable, self._cumulative, self._bias = (
            nn.Buffer(torch.from_numpy(array), persistent=False)
            for array in (np.flatnonzero(~cold), chance.cumsum(), -np.log(among_them).astype(np.float32))
        )

    @property
    def has_fixed_shapes(self) -> bool:
        return self.config.FIXED_SHAPES and (self.content is None or self.content.is_narrow)

    @torch.no_grad()
    def item_vectors(self, items: Tensor | None = None) -> Tensor:
        """Of some items or of all, as inputs and in scores."""
        table = self.items.weight.detach()
        if self.content is None:
            return self.embed(table if items is None else table.index_select(0, items))
        if self.training and items is not None:
            return self._encoded(items)
        table = self.content.derived(self._all_encoded)
        return table if items is None else table.index_select(0, items)

    def embed(self, rows: Tensor) -> Tensor:
        """Rows of the item table as the model uses them, on the input side and in scores."""
        return (
            rows / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-12)
            if self.config.similarity == "cosine"
            else rows
        )

    def queries(self, batch: Batch) -> Tensor:
        """[B, d], whose products with `item_vectors()` are the scores."""
        vectors, _ = self.encode(batch, self._marked(batch, self.item_vectors(batch.inputs)), None)
        return self._query(vectors)

    def forward(self, labelled: tuple[Any, ...], step: Step) -> Tensor:
        """The summed loss (eq. 22-23). Each row of the table is looked up once, as `Stepper` asks."""
        batch, answers, *weights = labelled
        negatives, bias = self._draw(step)
        wanted = [batch.inputs, answers, negatives]
        embedded = of_each(lambda items: self._encoded(items, step), torch.cat(wanted))
        inputs, targets, others = embedded.split([len(part) for part in wanted])
        vectors, extra = self.encode(batch, dropout(self._marked(batch, inputs), self.config.dropout), step)
        queries = self._query(vectors[: len(answers)])
        column = torch.searchsorted(negatives, answers).clamp_(max=len(negatives) - 1)
        rest = _LogSumExp.apply(queries, pad_rows(others), pad_rows(bias, -1e4), column, negatives[column] == answers)
        losses = F.softplus(rest - (queries * targets).sum(-1))
        return (losses * weights[0] if weights else losses).sum() + extra

    def _encoded(self, items: Tensor, step: Step | None = None) -> Tensor:
        """In a step, a hash decides which items go without their id, so all workers drop the same."""
        ids = self.items(items)
        if self.content is None:
            return self.embed(ids)
        if step:
            shift, factor = (step.uniform(2) * 2**30).long().unbind()
            draws = ((items + shift) * (2**30 + factor | 1) >> 16) % 1024
            ids = ids * (draws >= 1024 * self.config.id_dropout * self.content.telling[items])[:, None]
        return self.embed(ids + self.content(items))

    def _all_encoded(self) -> Tensor:
        table = torch.empty_like(self.items.weight)
        for items in torch.arange(len(table), device=table.device).split(65_536):
            table[items] = self._encoded(items)
        return table

    def _marked(self, batch: Batch, inputs: Tensor) -> Tensor:
        return inputs if self.marks is None or batch.marks is None else self.marks(inputs, batch.marks)

    def _query(self, vectors: Tensor) -> Tensor:
        vectors = vectors.float()
        return self.config.scale * self.embed(vectors) if self.config.similarity == "cosine" else vectors

    def _draw(self, step: Step) -> tuple[Tensor, Tensor]:
        """Sorted negatives, and minus the log of each one's chance of being among them. A repeat does not count."""
        if not self._is_sampled:
            return self._drawable, self._bias
        drawn = torch.searchsorted(self._cumulative, step.uniform(self.config.negatives).sort().values)
        drawn = drawn.clamp_(max=len(self._drawable) - 1)
        if on_cpu(drawn):
            return self._drawable[drawn := drawn.unique_consecutive()], self._bias[drawn]
        return self._drawable[drawn], self._bias[drawn].masked_fill_(F.pad(drawn.diff() == 0, (1, 0)), -1e4)


class _LogSumExp(torch.autograd.Function):
    """log Σ exp(query · item + bias) over all items but the query's own `column`, where `skip` holds.

    The [queries, items] matrix is made once and changed in place; autograd would keep four.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, items: Tensor, bias: Tensor, column: Tensor, skip: Tensor) -> Tensor:
        logits = torch.addmm(bias, queries, items.T, beta=_LOG2_E, alpha=_LOG2_E)
        logits.scatter_add_(1, column[:, None], (skip * -1e4).to(logits.dtype)[:, None])
        most = logits.amax(1, keepdim=True)
        weights = logits.sub_(most).exp2_()  # on a CPU, twice as fast as exp
        total = weights.sum(1).float()
        ctx.save_for_backward(queries, items, weights, total)
        return most[:, 0].float() / _LOG2_E + total.log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        queries, items, weights, total = ctx.saved_tensors
        scale = (gradient / total)[:, None]
        for_queries = (weights @ items.to(weights.dtype)) * scale
        for_items = ((queries * scale).to(weights.dtype).T @ weights).T
        return for_queries, for_items.to(items.dtype), None, None, None
