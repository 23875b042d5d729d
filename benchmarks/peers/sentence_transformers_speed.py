"""Speed of sentence-transformers' CrossEncoder at its defaults. Runs in its own environment and prints one JSON line.

Usage: sentence_transformers_speed.py ENCODER PAIRS.json, where the file has `score` and `train`, each a list of
[first text, second text, label].
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from datasets import Dataset
from sentence_transformers.cross_encoder import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments
from transformers import TrainerCallback

WARM_UP_STEPS = 3


class Stopwatch(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        if state.global_step == WARM_UP_STEPS:
            self.started = time.perf_counter()
        elif state.global_step > WARM_UP_STEPS:
            pairs = (state.global_step - WARM_UP_STEPS) * args.per_device_train_batch_size
            self.speed = pairs / (time.perf_counter() - self.started)


def main():
    model, given = CrossEncoder(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
    pairs = [(first, second) for first, second, _ in given["score"]]
    model.predict(pairs[:32])
    started = time.perf_counter()
    scores = model.predict(pairs)
    result = {"score": len(pairs) / (time.perf_counter() - started), "scores": scores.tolist()}
    columns = dict(zip(("query", "text", "label"), map(list, zip(*given["train"], strict=True)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        settings = CrossEncoderTrainingArguments(folder, num_train_epochs=1, save_strategy="no", disable_tqdm=True)
        stopwatch = Stopwatch()
        CrossEncoderTrainer(model, settings, Dataset.from_dict(columns), callbacks=[stopwatch]).train()
    print(json.dumps(result | {"train": stopwatch.speed}))


if __name__ == "__main__":
    main()
