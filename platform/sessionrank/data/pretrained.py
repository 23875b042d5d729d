"""Loading a pretrained model that a job names, from the hub or from a folder."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.data.tables.messages import first_line
from sessionrank.errors import SessionRankError

LATIN = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def encoder_files(name: str) -> list[str]:
    """Empty for a model of the hub."""
    from sessionrank.data.tables.files import find_files  # needs Python 3.14, which loading a model does not

    return find_files(name) if storage.reach(name).is_dir() else []


@contextmanager
def loading(name: str, key: str) -> Iterator[tuple[Any, str]]:
    """The `transformers` module, and what it is to load. An error in the block is put down to the job's `key`."""
    with storage.fetched(storage.reach(name)) if storage.is_remote(name) else nullcontext(name) as source:
        try:
            yield transformers(), str(source)
        except Exception as error:  # the hub, the file formats and each architecture have errors of their own
            raise SessionRankError(f"{key}={name} cannot be loaded: {first_line(error)}") from None


def require_whole(tokenizer: Any, missing: Iterable[str]) -> None:
    """`transformers` makes up a tokenizer and weights that it does not find. A pooler is not needed."""
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("it has no tokenizer")
    if absent := sorted(key for key in missing if "pooler" not in key):
        raise ValueError(f"{len(absent)} of its weights are missing, such as {absent[0]}")


def pools_first(source: str) -> bool:
    """Whether sentence-transformers' note on a model says that a text's vector is its first token's, and no mean."""
    with suppress(OSError):
        note = Path(transformers().utils.cached_file(source, "1_Pooling/config.json"))
        return bool(json.loads(note.read_bytes()).get("pooling_mode_cls_token"))
    return False


def sentence_encoder_for(texts: pa.Array) -> str:
    letters, latin = (pc.sum(pc.count_substring_regex(texts[:5000], kind)).as_py() for kind in (r"\pL", r"\p{Latin}"))
    return LATIN if latin >= 0.95 * letters else MULTILINGUAL


def transformers() -> Any:
    import transformers  # takes seconds, which most jobs need not pay

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
