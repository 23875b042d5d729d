"""HBA: Qu et al., "Contextual Re-Ranking with Behavior Aware Transformers"."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sessionrank_models.arrays import offsets_of
from sessionrank_models.devices import pad_rows
from sessionrank_models.search.attention import TransformerLayer, means
from sessionrank_models.search.cases import MAX_TURNS, Turn
from sessionrank_models.search.cross_encoder import CrossEncoder, CrossEncoderConfig, Pair
from sessionrank_models.search.encoder import Encoder
from sessionrank_models.search.examples import Role, Text
from sessionrank_models.search.network import first
from sessionrank_models.search.terms import Statistics
from sessionrank_models.search.tokens import Tokens

_OPENING = len(Role)
"""The type of `[CLS]`, which is a behaviour of its own."""


class HbaConfig(CrossEncoderConfig):
    name: Literal["hba"] = "hba"
    history: int = Field(3, ge=0, le=MAX_TURNS)
    """The history window: how many of the latest earlier queries the network reads."""
    skipped: bool = False
    """Also read the title of a result that each earlier query passed over."""
    intra_attention: bool = True
    """The transformer layer inside each behaviour."""
    inter_attention: bool = True
    """The transformer layer across behaviours. Off, their mean is scored."""

    def behaviours(self, turn: Turn, back: int, tokens: Tokens) -> list[Text]:
        skipped: list[Text] = [(Role.SKIPPED, back, first(turn.skipped, tokens))] if self.skipped else []
        return super().behaviours(turn, back, tokens) + skipped

    def network(self, encoder: Encoder, statistics: Statistics) -> "Hba":
        return Hba(self, encoder, statistics)


class Hba(CrossEncoder):
    """The head on the two levels adds to the encoder's own score. It starts at 0, so step 0 is the encoder."""

    def __init__(self, config: HbaConfig, encoder: Encoder, statistics: Statistics) -> None:
        super().__init__(config, encoder, statistics)
        self.intra = TransformerLayer(encoder.size, encoder.heads) if config.intra_attention else None
        self.types = nn.Embedding(_OPENING + 1, encoder.size)
        self.turns_back = nn.Embedding(config.history + 1, encoder.size)
        self.inter = TransformerLayer(encoder.size, encoder.heads) if config.inter_attention else None
        self.head = nn.Linear(encoder.size, 1, bias=False)
        nn.init.zeros_(self.head.weight)
        for table in (self.types, self.turns_back):
            nn.init.normal_(table.weight, std=0.1)

    def score_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        scores, states = self.encoder([pair.input for pair in pairs], whole=True)
        behaviours = [text for pair in pairs for text in ((_OPENING, 0, pair.opening), *pair.behaviours)]
        lengths, counts = [len(words) for _, _, words in behaviours], [1 + len(pair.behaviours) for pair in pairs]
        if self.intra:
            states = self.intra(pad_rows(states), lengths)[: len(states)]
        with torch.autocast(states.device.type, enabled=False):
            types, back = torch.tensor([text[:2] for text in behaviours], device=states.device).T
            vectors = means(states.float(), lengths) + self.types(types) + self.turns_back(back)
            firsts = offsets_of(np.array(counts))[:-1].tolist()
            summary = self.inter(vectors, counts)[firsts] if self.inter else means(vectors, counts)
            return torch.add(scores, self.head(summary)[:, 0])
