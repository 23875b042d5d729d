"""Training speed of RecTools' SASRec. Runs in RecTools' own environment and prints one JSON line.

Usage: rectools_speed.py NEGATIVES CLICKS.csv SECONDS, where the file has session_id, position and item_id.
"""

import json
import sys
import time

import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

WARM_UP_BATCHES = 3


class Stopwatch(Callback):
    """Counts the prediction targets of each batch, padding left out, until the time is up."""

    def __init__(self, seconds):
        self.seconds, self.examples, self.started, self.speed = seconds, 0, 0.0, 0.0

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        if number < WARM_UP_BATCHES:
            self.started = time.perf_counter()
            return
        self.examples += int((batch["y"] != 0).sum())
        self.speed = self.examples / (time.perf_counter() - self.started)
        trainer.should_stop = time.perf_counter() - self.started > self.seconds

    def on_train_end(self, trainer, module):
        print(json.dumps({"examples_per_second": self.speed}))


def main():
    negatives, clicks, stopwatch = int(sys.argv[1]), pd.read_csv(sys.argv[2]), Stopwatch(float(sys.argv[3]))
    interactions = {
        Columns.User: clicks["session_id"],
        Columns.Item: clicks["item_id"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(clicks["position"], unit="s"),
    }
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    SASRecModel(
        n_factors=100,
        n_blocks=1,
        session_max_len=15,
        loss="sampled_softmax",
        n_negatives=negatives,
        item_net_block_types=(IdEmbeddingsItemNet,),
        get_trainer_func=lambda: Trainer(max_epochs=1, callbacks=[stopwatch], accelerator="cpu", logger=False, **quiet),
    ).fit(Dataset.construct(pd.DataFrame(interactions)))


if __name__ == "__main__":
    main()
