"""The blocks that an ELM is fitted on, in Ray's object store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sessionrank.runtime.datasets import Pieces
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.rerank.fitting import fit_elm
from sessionrank_models.rerank.lists import Blocks, InMemory, Lists, Sums, added

BLOCK_ROWS = 100_000
LOCAL_BYTES = 32 << 20
"""On less data than this, starting a Ray Data pass takes longer than the pass."""


@dataclass(frozen=True)
class RayBlocks:
    """A worker holds one block at a time. Sums are added in block order, so a repeated fit is the same."""

    pieces: Pieces[Lists]

    def map(self, function: Callable[[Lists], Lists]) -> "RayBlocks":
        return RayBlocks(self.pieces.map(function).materialize())

    def sum(self, function: Callable[[Lists], Sums]) -> Sums:
        return added(self.pieces.map(function))


def fit_on_pieces[Piece](
    pieces: Sequence[Piece], make_lists: Callable[[Piece], Iterable[Lists]], config: ElmConfig, seed: int
) -> Elm | None:
    """An ELM on the blocks that Ray Data makes of the pieces. None if it makes none."""
    if not pieces or not (lists := Pieces.of(pieces).flat_map(make_lists).materialize()).rows.count():
        return None
    return fit_elm(InMemory(list(lists)) if lists.rows.stored_bytes() < LOCAL_BYTES else RayBlocks(lists), config, seed)


def blocks_in(lists: Lists) -> Blocks:
    """Lists that this process holds."""
    pieces = list(lists.pieces(BLOCK_ROWS))
    return InMemory(pieces) if lists.features.nbytes < LOCAL_BYTES else RayBlocks(Pieces.of(pieces))
