"""GRU4Rec's own code (hidasib/GRU4Rec_PyTorch_Official), which must be on PYTHONPATH."""

from importlib import import_module

import torch
from stopwatch import DEVICE, SETTINGS, TRAIN, VALIDATION, Stopwatch

KEYS = {"item_key": "item_id", "session_key": "session_id", "time_key": "time"}


def main():
    code, evaluation, stopwatch = import_module("gru4rec_pytorch"), import_module("evaluation"), Stopwatch()
    theirs = import_module(f"paramfiles.{SETTINGS.pop('paramfile', 'diginetica_bprmax_shared_best')}").gru4rec_params
    model = code.GRU4Rec(**theirs | {"n_epochs": 40} | SETTINGS, device=torch.device(DEVICE))
    train, validation = (frame.assign(time=range(len(frame))) for frame in (TRAIN, VALIDATION))
    batches = code.SessionDataIterator.__call__

    def epoch(iterator, enable_neg_samples, reset_hook):
        if not enable_neg_samples:
            yield from batches(iterator, enable_neg_samples, reset_hook)
            return
        stopwatch.start()
        for inputs, targets in batches(iterator, enable_neg_samples, reset_hook):
            yield inputs, targets
            stopwatch.count(len(inputs))
        stopwatch.end(lambda: (figure[20] for figure in evaluation.batch_eval(model, validation, **KEYS)))

    code.SessionDataIterator.__call__ = epoch
    model.fit(train, compatibility_mode=False, **KEYS)
    stopwatch.finish()


if __name__ == "__main__":
    main()
