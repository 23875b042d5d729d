"""RecTools' SASRec, of one block. A GPU is quickest with the full softmax, and a CPU with 128 negatives."""

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet
from stopwatch import DEVICE, SETTINGS, TRAIN, Stopwatch, prefixes, scored

LENGTH, STOPWATCH = 15, Stopwatch()


class Timed(Callback):
    """Counts the prediction targets of each batch, padding left out."""

    def on_train_epoch_start(self, trainer, module):
        STOPWATCH.start()

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        STOPWATCH.count(int((batch["y"] != 0).sum()))

    def on_train_epoch_end(self, trainer, module):
        STOPWATCH.end(lambda: self.validate(module.torch_model, module.data_preparator))
        module.train()

    @torch.no_grad()
    def validate(self, network, preparator):
        numbers, (asked, targets), ranks = (
            preparator.item_id_map.to_internal.to_dict(),
            prefixes(LENGTH),
            [],
        )
        rows = torch.tensor([[0] * (LENGTH - len(row)) + [numbers.get(item, 0) for item in row] for row in asked])
        wanted, items = (
            torch.tensor([numbers.get(item, 0) for item in targets]),
            network.eval().item_model.get_all_embeddings(),
        )
        for some, answers in zip(rows.to(DEVICE).split(1024), wanted.to(DEVICE).split(1024), strict=True):
            scores = network.encode_sessions({"x": some}, items)[:, -1] @ items.T
            ranks.append((scores >= scores.gather(1, answers[:, None])).sum(1))
        return scored(torch.cat(ranks).cpu().numpy())


def main():
    interactions = {
        Columns.User: TRAIN["session_id"],
        Columns.Item: TRAIN["item_id"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(TRAIN["position"], unit="s"),
    }
    on_cpu = DEVICE == "cpu"
    options = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    options |= {"accelerator": DEVICE, "precision": "32" if on_cpu else "bf16-mixed", "logger": False}
    loss = {"loss": "sampled_softmax", "n_negatives": 128} if on_cpu else {"dataloader_num_workers": 4}
    model = SASRecModel(
        n_factors=100,
        n_blocks=1,
        session_max_len=LENGTH,
        item_net_block_types=(IdEmbeddingsItemNet,),
        get_trainer_func=lambda: Trainer(max_epochs=100, callbacks=[Timed()], **options),
        **loss | SETTINGS,
    )
    model.fit(Dataset.construct(pd.DataFrame(interactions)))
    STOPWATCH.finish()


if __name__ == "__main__":
    main()
