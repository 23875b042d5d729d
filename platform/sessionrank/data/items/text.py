"""Embedding the items' text, once, with a pretrained sentence encoder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from sessionrank import storage
from sessionrank.data import pretrained
from sessionrank.data.tables.nesting import is_list
from sessionrank.runtime.datasets import Pieces
from sessionrank_models.arrays import Array
from sessionrank_models.devices import mixed_precision

MAX_TOKENS, MAX_CHARACTERS = 128, 1000
BATCH_TOKENS = 2048
PIECE_TEXTS = 2000, 20_000
"""The fewest and the most texts of a Ray task."""


def joined_text(columns: pa.Table) -> pa.Array:
    """Each item's columns as one text without HTML tags, or null."""
    parts = [pc.binary_join(column, ", ") if is_list(column.type) else column for column in columns.columns]
    text = pc.binary_join_element_wise(*(pc.fill_null(part, "") for part in parts), " ")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"(</?[a-zA-Z][^<>]*>|\s)+", " "))
    return pc.if_else(pc.equal(text, ""), None, pc.utf8_slice_codeunits(text, 0, MAX_CHARACTERS)).combine_chunks()


def embedded(texts: pa.Array, encoder: str, scratch: Path | None) -> Iterator[Array]:
    """The texts' vectors, a block at a time: by workers, which read the encoder from `scratch`, or else here."""
    size = int(np.clip(len(texts) // 16, *PIECE_TEXTS))
    pieces = (texts[first : first + size].to_pylist() for first in range(0, len(texts), size))
    if scratch is None:
        yield from map(partial(_embed, *_loaded(encoder)), pieces)
        return
    with storage.publishing(folder := scratch / "encoder") as draft:
        for part in _loaded(encoder):
            part.save_pretrained(draft)
    yield from Pieces.of(pieces).map(lambda piece: _embed(*_loaded(str(folder)), piece))
    storage.remove(folder)


def _loaded(name: str) -> tuple[Any, Any]:
    with pretrained.loading(name, "data.text_encoder") as (transformers, source):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        model, found = transformers.AutoModel.from_pretrained(
            source, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        if model.config.is_encoder_decoder:
            raise ValueError("it is no sentence encoder")
        pretrained.require_whole(tokenizer, found["missing_keys"])
        model.config.pools_first = getattr(model.config, "pools_first", False) or pretrained.pools_first(source)
    return tokenizer, model


def _embed(tokenizer: Any, model: Any, texts: list[str]) -> Array:
    """A batch holds texts of one length, so there is no padding and a vector does not depend on its neighbours."""
    most = min(MAX_TOKENS, model.config.max_position_embeddings - 2)
    tokens = tokenizer(texts, truncation=True, max_length=most)["input_ids"]
    lengths, vectors = np.array(list(map(len, tokens))), np.empty((len(texts), model.config.hidden_size), np.float32)
    with torch.inference_mode(), mixed_precision("auto", torch.device("cpu")):
        for length in np.unique(lengths):
            same, size = np.flatnonzero(lengths == length), BATCH_TOKENS // length
            for rows in np.split(same, range(size, len(same), size)):
                states = model(torch.tensor([tokens[row] for row in rows])).last_hidden_state.float()
                vectors[rows] = states[:, 0] if model.config.pools_first else states.mean(1)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
