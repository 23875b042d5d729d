"""A RecBole model, with a full softmax."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.utils import get_model, get_trainer, init_seed
from stopwatch import DEVICE, SETTINGS, TRAIN, Stopwatch, prefixes, scored

LENGTH = 15


@torch.no_grad()
def validate(model, dataset):
    numbers, (asked, targets), ranks = dataset.field2token_id["item_id"], prefixes(LENGTH), []
    rows = torch.tensor([[numbers[str(item)] for item in row] + [0] * (LENGTH - len(row)) for row in asked])
    wanted = torch.tensor([numbers[str(item)] for item in targets])
    for some, answers in zip(rows.to(DEVICE).split(1024), wanted.to(DEVICE).split(1024), strict=True):
        scores = model.eval().full_sort_predict(Interaction({"item_id_list": some, "item_length": (some > 0).sum(1)}))
        ranks.append((scores >= scores.gather(1, answers[:, None])).sum(1))
    return scored(torch.cat(ranks).cpu().numpy())


def main():
    vars(np).update(float_=np.float64, complex_=np.complex128, unicode_=np.str_)  # RecBole was written for NumPy 1
    name, stopwatch = SETTINGS.pop("model"), Stopwatch()

    def counted(loader):
        for batch in loader:
            yield batch
            stopwatch.count(len(batch))

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("log").mkdir()
        TRAIN.to_csv(
            "log/log.inter", sep="\t", index=False, header=["user_id:token", "timestamp:float", "item_id:token"]
        )
        settings = {
            "data_path": folder,
            "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
            "eval_args": {"split": {"RS": [1, 0, 0]}, "order": "TO", "group_by": None, "mode": "full"},
            "MAX_ITEM_LIST_LENGTH": LENGTH,
            "embedding_size": 100,
            "hidden_size": 100,
            "loss_type": "CE",
            "train_neg_sample_args": None,
            "use_gpu": DEVICE != "cpu",
            "enable_amp": DEVICE != "cpu",
            "enable_scaler": DEVICE != "cpu",
        }
        config = Config(model=name, dataset="log", config_dict=settings | SETTINGS)
        init_seed(0, reproducibility=False)
        loader, _, _ = data_preparation(config, create_dataset(config))
        model = get_model(name)(config, loader.dataset).to(DEVICE)
        trainer = get_trainer(config["MODEL_TYPE"], name)(config, model)
        for epoch in range(100):
            stopwatch.start()
            trainer._train_epoch(counted(loader), epoch)
            stopwatch.end(lambda: validate(model, loader.dataset))
        stopwatch.finish()


if __name__ == "__main__":
    main()
