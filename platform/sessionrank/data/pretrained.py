"""Loading a pretrained model that a job names, from the hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from sessionrank import storage
from sessionrank.data.tables.messages import first_line
from sessionrank.errors import SessionRankError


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


def transformers() -> Any:
    import transformers  # takes seconds, which most jobs need not pay

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
