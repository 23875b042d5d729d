"""Training examples: built in parallel by Ray Data, and kept as shards of flat arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from sessionrank import storage
from sessionrank.logger import Update
from sessionrank_models.arrays import Array

Builder = Callable[[], tuple[int, Mapping[str, Array]]]
"""Makes one shard: the number of its examples, and their arrays."""


def write_examples(folders: Mapping[Path, Sequence[Builder]], update: Update) -> None:
    """The folders that are not there yet, all in one pass."""
    from sessionrank.runtime.datasets import map_pieces  # the loop, which reads examples, runs without Ray

    with ExitStack() as stack:
        missing = {path: builders for path, builders in folders.items() if not storage.is_assembled(path)}
        drafts = {stack.enter_context(storage.assembling(path)): builders for path, builders in missing.items()}
        pieces = [(_shard(draft, at), build) for draft, own in drafts.items() for at, build in enumerate(own)]
        sizes = iter(map_pieces(pieces, _write, update) if pieces else ())
        for draft, builders in drafts.items():
            storage.write_json(draft / "sizes.json", [next(sizes) for _ in builders])


def shard_sizes(folder: Path) -> list[int]:
    return list(storage.read_json(folder / "sizes.json"))


def read_shards(folder: Path, numbers: Sequence[int]) -> list[dict[str, Array]]:
    return [storage.read_arrays(_shard(folder, number)) for number in numbers]


def _write(piece: tuple[Path, Builder]) -> int:
    count, arrays = piece[1]()
    if count:
        storage.write_arrays(piece[0], arrays)
    return count


def _shard(folder: Path, number: int) -> Path:
    return folder / f"{number:05}.arrow"
