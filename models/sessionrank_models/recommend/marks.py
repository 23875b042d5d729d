"""What is known of a click besides its item: its event type, the pause before it, and whose session it is in."""

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank_models.arrays import Array
from sessionrank_models.config import Config

EVENT, PAUSE, EARLIER = range(3)
"""The columns of a click's marks. EVENT counts types from 1, PAUSE is seconds plus 1, and in both 0 is unknown."""
MAX_EVENT_TYPES = 15
NO_TIME = np.iinfo(np.int64).min
_PAUSE_STEPS = 18
"""Each step is 2.7 times as long as the one before, so the last begins at about a year."""


class Signals(Config):
    """What a model's training log held, and so what the model reads in a request."""

    events: tuple[str, ...] = ()
    """The log's event types, in lower case."""
    use_events: bool = False
    use_times: bool = False
    use_history: bool = False
    repeats: bool = True
    """False if no session returns to an item, as in a log of ratings. The session's own items then rank last."""

    @property
    def marked(self) -> bool:
        return self.use_events or self.use_times or self.use_history

    def marks(self, offsets: Array, events: Array, milliseconds: Array, earlier: Array) -> Array:
        """[clicks, 3] for sessions that begin and end at the offsets."""
        marks = np.zeros((len(events), 3), np.int32)
        marks[:, EVENT], marks[:, EARLIER] = events * self.use_events, earlier
        if self.use_times:
            timed = (milliseconds[1:] != NO_TIME) & (milliseconds[:-1] != NO_TIME)
            marks[1:, PAUSE] = timed * (1 + (np.diff(milliseconds) // 1000).clip(0, 2**30))
            marks[offsets[offsets < len(marks)], PAUSE] = 0
        return marks


class MarkEmbedding(nn.Module):
    """Scales and shifts a click's item vector. It starts by changing nothing."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(MAX_EVENT_TYPES + 1 + _PAUSE_STEPS + 1 + 2, 2 * dimension))
        self.firsts = nn.Buffer(torch.tensor([0, MAX_EVENT_TYPES + 1, len(self.table) - 2]), persistent=False)

    def forward(self, inputs: Tensor, marks: Tensor) -> Tensor:
        rows = marks.long()
        rows[:, PAUSE] = marks[:, PAUSE].log1p().ceil().clamp(max=_PAUSE_STEPS)
        chosen = inputs.new_zeros(len(rows), len(self.table)).scatter_(1, rows + self.firsts, 1.0)
        scale, shift = (chosen @ self.table).float().chunk(2, 1)
        return torch.addcmul(inputs + 0.1 * shift, inputs, scale)
