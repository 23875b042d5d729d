"""Validation and test sessions, in pieces that one task ranks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from sessionrank.data.examples import examples_in
from sessionrank.data.overlap import repeats_index
from sessionrank.data.prepared import ClickShard, PreparedClicks, read_index, read_vocabulary
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.recommend.prefixes import Examples


@dataclass(frozen=True)
class HeldOut:
    """Some sessions of one shard."""

    prepared: PreparedClicks
    shard: ClickShard
    rows: Array

    def sessions(self) -> pa.Table:
        return self.prepared.sessions(self.shard).take(self.rows)

    def examples(self, ranker: ClickRanker, learning: bool = False) -> Examples:
        return examples_in(self.sessions(), ranker.vocabulary, ranker.signals, learning)


@dataclass(frozen=True)
class TrainingCoverage:
    """What a model has been trained on."""

    vocabulary: Vocabulary
    index: Ragged
    until: int | None
    """The time of its last event, if its log had a clock."""

    @classmethod
    def of(cls, catalogue: Path, until: int | None) -> Self:
        vocabulary = read_vocabulary(catalogue)
        return cls(vocabulary, read_index(catalogue, len(vocabulary)).sessions, until)

    def unseen(self, piece: HeldOut) -> HeldOut:
        """The sessions that began once the model's training data had ended.

        Where times cannot tell, because there are none or they are whole days, the sessions' content does.
        """
        sessions = piece.sessions()
        keep, doubtful = np.ones(len(sessions), bool), np.ones(len(sessions), bool)
        if self.until is not None and piece.prepared.summary["has_clock"]:
            starts = sessions["start"].to_numpy()
            keep, doubtful = starts >= self.until, starts == self.until
        if doubtful.any() and repeats_index(sessions.filter(doubtful), self.vocabulary, self.index):
            keep &= ~doubtful
        return HeldOut(piece.prepared, piece.shard, piece.rows[keep])


def held_out(prepared: PreparedClicks, part: str) -> list[HeldOut]:
    return [HeldOut(prepared, shard, np.arange(shard.sessions)) for shard in prepared.shards(part) if shard.examples]
