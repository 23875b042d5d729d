"""What the peers' scripts share. Each takes FOLDER DEVICE SECONDS SETTINGS, and prints one line of JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

FOLDER, DEVICE, SECONDS, SETTINGS = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), json.loads(sys.argv[4])
TRAIN, VALIDATION = (pd.read_csv(FOLDER / f"{name}.csv") for name in ("train", "validation"))
del sys.argv[1:]  # RecBole reads the command line as settings


def prefixes(length):
    """The last clicks before each validation target, and the targets."""
    sessions = VALIDATION.groupby("session_id")["item_id"].agg(list)
    pairs = [(items[:end][-length:], items[end]) for items in sessions for end in range(1, len(items))]
    return [prefix for prefix, _ in pairs], np.array([target for _, target in pairs])


def scored(ranks):
    return float((ranks <= 20).mean()), float(((ranks <= 20) / ranks).mean())


class Stopwatch:
    """It runs during epochs alone, and ends the script when the time is up or the score has fallen twice."""

    def __init__(self):
        self.curve, self.examples, self.seconds = [], 0, 0.0

    def start(self):
        self.started = time.perf_counter()

    def count(self, examples):
        self.examples += examples
        if self.seconds + time.perf_counter() - self.started > SECONDS:
            self.end(None)

    def end(self, validate):
        if DEVICE != "cpu":
            torch.cuda.synchronize()
        self.seconds += time.perf_counter() - self.started
        if validate:
            self.epoch = self.examples // (len(self.curve) + 1)
            self.curve.append([self.seconds, *map(float, validate())])
        scores = [point[2] for point in self.curve]
        if not validate or np.argmax(scores) < len(scores) - 2:
            self.finish()

    def finish(self):
        whole = {"epoch": self.epoch} if len(self.curve) > 2 else {"speed": self.examples / self.seconds}
        print(json.dumps({"curve": self.curve} | whole))
        sys.exit()
