"""Work for real Gloo process groups. It is a module of its own so that spawned workers can import it."""

import pickle
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist

from sessionrank.config.sections import TrainConfig
from sessionrank.training.loop import Loop
from sessionrank.training.phases import Phase, TrainingData
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import TrainingExamples
from sessionrank_models.recommend.mhgnn_li import MhgnnLiConfig
from sessionrank_models.recommend.prefixes import Examples
from sessionrank_models.recommend.sequential import FpmcConfig
from sessionrank_models.step import Stepper
from support import random_sessions


def in_group(workers, folder, function):
    """Each worker's result of `function(folder)`."""
    torch.multiprocessing.spawn(_worker, (workers, folder, function), workers)
    return [pickle.loads((folder / f"result-{rank}").read_bytes()) for rank in range(workers)]


def _worker(rank, workers, folder, function):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "store"), workers), rank=rank, world_size=workers)
    (folder / f"result-{rank}").write_bytes(pickle.dumps(function(folder)))
    dist.barrier()
    dist.destroy_process_group()


def mhgnn_gradients(folder, device="cpu"):
    config = MhgnnLiConfig(dimension=20, layers=2, dropout=0, negatives=30, interest_weight=0.1, contrastive_weight=0.5)
    return _gradients(config, device)


def mhgnn_gradients_on_gpu(folder):
    return mhgnn_gradients(folder, "cuda")


def fpmc_gradients(folder):
    return _gradients(FpmcConfig(dimension=20, dropout=0, negatives=30))


def _gradients(config, device="cpu"):
    sessions = Ragged.from_rows(random_sessions(0, 40, 300))
    index, examples = SessionIndex(sessions, 300), Examples.of(sessions)
    inputs = config.inputs.prepare(examples.prefixes, index, examples.session)
    torch.manual_seed(0)
    stepper = Stepper(config.network(300).to(device), seed=0, precision="float32")
    rows = np.random.default_rng(0).permutation(len(examples))[:51][stepper.share(51)]
    stepper.backward(
        TrainingExamples(config.inputs, inputs, examples.targets, index).batch(rows, stepper.device), 51, 0
    )
    return {name: parameter.grad.to_dense().cpu() for name, parameter in stepper.network.named_parameters()}


class Mean(torch.nn.Module):
    """Learns the mean of its examples, and notes them."""

    def __init__(self):
        super().__init__()
        self.value, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, batch, step):
        self.seen.append(batch.tolist())
        return ((self.value - batch) ** 2).sum()


@dataclass
class Numbers:
    values: np.ndarray

    def __len__(self):
        return len(self.values)

    def batch(self, rows, device):
        return torch.from_numpy(self.values[rows])


def numbers_loop(folder, epochs=2, best=100.0):
    """Shards of 30 and 10 numbers, and 11 validation examples that want the value at `best`."""

    def load(shards):
        return Numbers(np.concatenate([[np.arange(30), np.arange(30, 40)][shard] for shard in shards]))

    def validator(rank, workers):
        return lambda network: np.arange(11)[rank::workers] - abs(network.value.item() - best)

    phase = Phase("train", folder, TrainingData((30, 10), load, Mean, validator, Mean), epochs, 8, 0.1)
    return Loop(phase, TrainConfig(precision="float32"), torch.device("cpu"), lambda status: None)


def train_on_numbers(folder):
    loop = numbers_loop(folder)
    loop.run()
    return loop.stepper.network.seen, loop.state.history
