"""Training speed of a RecBole model. Runs in RecBole's own environment and prints one JSON line.

Usage: recbole_speed.py MODEL CLICKS.csv SECONDS, where the file has session_id, position and item_id.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer, init_seed

WARM_UP_BATCHES = 3


def timed(loader, seconds, result):
    """RecBole's own batches, until the time is up. Each row is one prediction target."""
    examples, started = 0, time.perf_counter()
    for number, batch in enumerate(loader, 1):
        yield batch
        if number <= WARM_UP_BATCHES:
            started = time.perf_counter()
            continue
        examples += len(batch)
        result["examples_per_second"] = examples / (time.perf_counter() - started)
        if time.perf_counter() - started > seconds:
            return


def main():
    name, clicks, seconds = sys.argv[1], pd.read_csv(sys.argv[2]), float(sys.argv[3])
    del sys.argv[1:]  # RecBole reads the command line as settings
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("log").mkdir()
        clicks.columns = ["user_id:token", "timestamp:float", "item_id:token"]
        clicks.to_csv("log/log.inter", sep="\t", index=False)
        settings = {
            "data_path": folder,
            "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
            "eval_args": {"split": {"RS": [1, 0, 0]}, "order": "TO", "group_by": None, "mode": "full"},
            "MAX_ITEM_LIST_LENGTH": 15,
            "embedding_size": 100,
            "hidden_size": 100,
            "train_batch_size": 1024,
            "loss_type": "CE",
            "train_neg_sample_args": None,
            "use_gpu": False,
        }
        config = Config(model=name, dataset="log", config_dict=settings)
        init_seed(0, reproducibility=False)
        loader, _, _ = data_preparation(config, create_dataset(config))
        model = get_model(name)(config, loader.dataset)
        result = {}
        get_trainer(config["MODEL_TYPE"], name)(config, model)._train_epoch(timed(loader, seconds, result), 0)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
