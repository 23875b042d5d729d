"""A pretrained BERT-like model, with the search models' own tokens added."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank_models.arrays import offsets_of, ranges
from sessionrank_models.devices import dropout, has_instructions, pad_rows
from sessionrank_models.search.attention import attend, padded
from sessionrank_models.search.quantized import QuantizedLinear
from sessionrank_models.search.tokens import MARKS, Tokens

PACKED_FAMILIES = ("bert", "camembert", "electra", "roberta", "xlm-roberta")
"""These share BERT's layer, which `Encoder` runs without padding. Any other runs as `transformers` has it."""
_TEMPERATURE = 4.0
"""A trained cross-encoder's logits are this much surer than labels of session search bear out."""
_TRIAL = "how long do trains take to the coast?", "The journey from the capital lasts 3 hours, and tickets cost $40."
_MOST_ERROR = 0.2
"""Of the last layer's states, as a share of their length."""


class Input(NamedTuple):
    tokens: Sequence[int]
    second_from: int
    """Where the second text of the pair begins."""


class Encoder(nn.Module):
    def __init__(self, model: Any, tokens: Tokens, ranks: bool) -> None:
        """`model` is a sequence classifier of `transformers`. `ranks` says that its head has been trained."""
        super().__init__()
        self.model, self.tokens, self.ranks = model, tokens, ranks
        self.size: int = model.config.hidden_size
        self.heads: int = model.config.num_attention_heads
        self.depth: int = model.config.num_hidden_layers
        self.dropout = 0.0
        self._quantized: dict[nn.Module, QuantizedLinear] = {}
        # As full stops, the new tokens leave a trained cross-encoder as good as it was.
        self.marks = nn.Parameter(self.words[tokens.of(".")[-1]].detach().repeat(len(MARKS), 1))

    @property
    def words(self) -> Tensor:
        table: Tensor = self.model.get_input_embeddings().weight
        return table

    def set_dropout(self, rate: float) -> None:
        self.dropout = rate
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate

    @torch.no_grad()
    def quantize(self) -> None:
        """From now on it only scores: in 8 bits, if the CPU has the instructions and a trial shows no harm."""
        if self.model.config.model_type in PACKED_FAMILIES and self.marks.is_cpu and has_instructions("avx2"):
            first, second = (
                [*self.tokens.opening, *self.tokens.of(_TRIAL[0]), *self.tokens.middle],
                self.tokens.of(_TRIAL[1]),
            )
            trial = [Input([*first, *second, *self.tokens.closing], len(first))]
            exact = self.eval()(trial, whole=True)[1]
            linears = (module for module in self.model.base_model.encoder.modules() if isinstance(module, nn.Linear))
            self._quantized = {linear: QuantizedLinear(linear) for linear in linears}
            if (self(trial, whole=True)[1] - exact).norm() > _MOST_ERROR * exact.norm():
                self._quantized = {}

    def freeze(self, words: bool, layers: int) -> None:
        """Keep the word embeddings, and all that lies below so many layers, as they are."""
        self.words.requires_grad_(not words)
        if layers:
            lists = (m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m) == self.depth)
            for part in (self.marks, self.model.base_model.embeddings, next(lists, nn.ModuleList())[:layers]):
                part.requires_grad_(False)

    def forward(self, inputs: Sequence[Input], whole: bool = False) -> tuple[Tensor, Tensor]:
        """Each input's score [inputs], and the last state of its first token or, if `whole`, of every token."""
        device, lengths = self.marks.device, [len(tokens) for tokens, _ in inputs]
        places = ranges(np.zeros(len(inputs), np.int64), np.array(lengths))
        types = (places >= np.repeat([second for _, second in inputs], lengths)) * self.tokens.second_type
        numbers = torch.tensor([token for tokens, _ in inputs for token in tokens], device=device)
        marks = self.marks[(-1 - numbers).clamp(min=0)]
        embedded = torch.where(numbers[:, None] < 0, marks, nn.functional.embedding(numbers.clamp(min=0), self.words))
        run = self._packed if self.model.config.model_type in PACKED_FAMILIES else self._padded
        with torch.autocast("cpu", enabled=False) if self._quantized else nullcontext():
            logits, states = run(embedded, torch.tensor(np.stack([places, types]), device=device), lengths, whole)
        scores = logits[:, -1] - logits[:, 0] if logits.shape[1] > 1 else logits[:, 0]
        return scores.float() / (_TEMPERATURE if self.ranks else 1), states

    def _padded(self, embedded: Tensor, layout: Tensor, lengths: list[int], whole: bool) -> tuple[Tensor, Tensor]:
        _, types = layout
        rows, filled = padded(embedded, lengths)
        more = {"token_type_ids": padded(types, lengths)[0]} if getattr(self.model.config, "type_vocab_size", 0) else {}
        # In bfloat16 on a CPU, padding would change the scores.
        with torch.autocast("cpu", enabled=False):
            result = self.model(inputs_embeds=rows, attention_mask=filled.long(), output_hidden_states=True, **more)
        states = result.hidden_states[-1]
        return result.logits, states[filled] if whole else states[:, 0]

    def _packed(self, embedded: Tensor, layout: Tensor, lengths: list[int], whole: bool) -> tuple[Tensor, Tensor]:
        base, (places, types) = self.model.base_model, layout
        places = places + getattr(base.embeddings, "padding_idx", -1) + 1  # RoBERTa counts from past its padding
        rows = base.embeddings(inputs_embeds=embedded[None], token_type_ids=types[None], position_ids=places[None])
        rows = pad_rows(rows[0])
        rows = base.embeddings_project(rows).float() if hasattr(base, "embeddings_project") else rows
        firsts = torch.from_numpy(offsets_of(np.array(lengths))[:-1]).to(rows.device)
        for layer in base.encoder.layer:
            own = layer.attention.self
            keys, values = self._linear(own.key, rows), self._linear(own.value, rows)
            if whole or layer is not base.encoder.layer[-1]:
                attended = attend(self._linear(own.query, rows), keys, values, self.heads, lengths, lengths)
                rows = self._after(layer, rows, attended)
        with torch.autocast(rows.device.type, enabled=False):  # a few rows, whose precision decides the order
            first = rows[firsts]
            if not whole:  # of the last layer, only the first token is needed
                ones = [1] * len(lengths)
                attended = attend(
                    self._linear(own.query, first), keys.float(), values.float(), self.heads, lengths, ones
                )
                first = self._after(layer, first, attended)
            pooler = getattr(base, "pooler", None)
            logits = self.model.classifier(pooler(first[:, None]) if pooler else first[:, None])
        return logits, rows[: sum(lengths)] if whole else first

    def _after(self, layer: Any, rows: Tensor, attended: Tensor) -> Tensor:
        """What a layer does after its attention."""
        middle, last = layer.attention.output, layer.output
        rows = middle.LayerNorm(rows + self._dropped(self._linear(middle.dense, attended)))
        wide = layer.intermediate.intermediate_act_fn(self._linear(layer.intermediate.dense, rows))
        result: Tensor = last.LayerNorm(rows + self._dropped(self._linear(last.dense, wide)))
        return result

    def _linear(self, linear: nn.Module, rows: Tensor) -> Tensor:
        return self._quantized.get(linear, linear)(rows)

    def _dropped(self, rows: Tensor) -> Tensor:
        return dropout(rows, self.dropout) if self.training else rows
