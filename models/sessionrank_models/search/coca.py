"""COCA: Zhu et al., "Contrastive Learning of User Behavior Sequence for Context-Aware Document Ranking"."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.search.cross_encoder import CrossEncoder, CrossEncoderConfig, Pair
from sessionrank_models.search.encoder import Encoder
from sessionrank_models.search.examples import Example, Role, Text
from sessionrank_models.search.network import PAST_TOKENS
from sessionrank_models.search.terms import Statistics
from sessionrank_models.search.tokens import DELETED, MASKED
from sessionrank_models.step import Step

Augmentation = Literal["mask", "delete", "reorder"]


class CocaConfig(CrossEncoderConfig):
    name: Literal["coca"] = "coca"
    contrastive_epochs: int = Field(1, ge=0)
    """Passes of the contrastive stage, before ranking is learnt. 0 switches it off."""
    contrastive_batch: int = Field(128, ge=2)
    """Sequences that are contrasted with each other, over all workers."""
    temperature: float = Field(0.1, gt=0)
    """Of the contrastive loss."""
    augmentations: tuple[Augmentation, ...] = Field(("mask", "delete", "reorder"), min_length=1)
    """A view masks terms, deletes queries and documents, or swaps two turns."""
    mask_rate: float = Field(0.5, ge=0, le=1)
    """The share of the terms that a view masks."""
    delete_rate: float = Field(0.5, ge=0, le=1)
    """The share of the queries and documents that a view deletes."""

    @property
    def pretraining(self) -> tuple[int, int] | None:
        return (self.contrastive_epochs, self.contrastive_batch) if self.contrastive_epochs else None

    def network(self, encoder: Encoder, statistics: Statistics) -> "Coca":
        return Coca(self, encoder, statistics)


class Coca(CrossEncoder):
    config: CocaConfig

    def __init__(self, config: CocaConfig, encoder: Encoder, statistics: Statistics) -> None:
        super().__init__(config, encoder, statistics)
        self.projection = nn.Linear(encoder.size, encoder.size)

    def pretraining_loss(self, examples: Sequence[Example], step: Step) -> Tensor:
        """NT-Xent: a view tells the other view of its sequence from all views of the whole batch's others."""
        seeds = (step.uniform(2 * step.size) * 2**53).long().view(2, -1)[:, step.share].tolist()
        views = [
            self._view(example, np.random.default_rng(seed))
            for row in seeds
            for example, seed in zip(examples, row, strict=True)
        ]
        firsts = self.in_chunks(lambda pairs: self.encoder([pair.input for pair in pairs])[1], views)
        with torch.autocast(firsts.device.type, enabled=False):
            own = F.normalize(self.projection(firsts.float()))
            everyone = torch.cat([step.gather(half) for half in own.chunk(2)])
            rows = torch.arange(step.share.start, step.share.stop, device=own.device)
            logits = own @ everyone.T / self.config.temperature
            logits = logits.scatter(1, torch.cat([rows, rows + step.size])[:, None], -torch.inf)
            return F.cross_entropy(logits, torch.cat([rows + step.size, rows]), reduction="sum") / 2

    def _view(self, example: Example, random: np.random.Generator) -> Pair:
        """The session up to this query and its best result, changed in one way."""
        best = example.rows(Role.CANDIDATE)[int(example.labels.argmax())][:PAST_TOKENS]
        sequence = [*example.texts(Role.PAST_QUERY, Role.CLICKED, Role.QUERY), (Role.CLICKED, 0, best)]
        *history, (_, _, query), (_, _, document) = augmented(sequence, self.config, random)
        return self.pair(history, query, document)


def augmented(sequence: Sequence[Text], config: CocaConfig, random: np.random.Generator) -> list[Text]:
    turns = [list(turn) for _, turn in groupby(sequence, key=lambda text: text[1])]
    possible = [kind for kind in config.augmentations if kind != "reorder" or len(turns) > 1]
    kind = random.choice(possible) if possible else None
    if kind == "mask":
        return [
            (role, back, np.where(random.random(len(words)) < config.mask_rate, MASKED, words).tolist())
            for role, back, words in sequence
        ]
    if kind == "delete":
        gone = random.permutation(len(sequence)) < int(config.delete_rate * len(sequence))
        return [(role, back, [DELETED] if gone[at] else words) for at, (role, back, words) in enumerate(sequence)]
    if kind == "reorder":
        one, other = random.choice(len(turns), 2, replace=False)
        turns[one], turns[other] = turns[other], turns[one]
    return [text for turn in turns for text in turn]
