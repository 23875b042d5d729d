import numpy as np
import torch

from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.batch import Batch
from sessionrank_models.recommend.prefixes import Examples
from sessionrank_models.recommend.sasrec import SasRecConfig
from support import random_sessions


def plain(network, items):
    """One prefix, one head at a time."""
    states, steps = network.item_vectors(torch.tensor(items)) * 12**0.5, torch.arange(len(items))
    distance = (steps[:, None] - steps).float()
    for block in network.blocks:
        query, key, value = (part.chunk(2, 1) for part in block.attend(states).chunk(3, 1))
        heads = []
        for q, k, v, slope in zip(query, key, value, (1 / 2, 1 / 32), strict=True):
            heads.append((q @ k.T / 6**0.5 - slope * distance).masked_fill(distance < 0, -torch.inf).softmax(1) @ v)
        states = states + block.merge(torch.cat(heads, 1))
        states = states + block.feed(states)
    return network.norm(states[-1])


@torch.no_grad()
def test_a_batch_of_mixed_lengths_equals_plain_causal_attention():
    torch.manual_seed(0)
    network = SasRecConfig(dimension=12).network(50).eval()
    sessions = [*random_sessions(0, 12, 50, 20), np.random.default_rng(0).integers(50, size=201).tolist()]
    prefixes = Examples.of(Ragged.from_rows(sessions)).prefixes
    batch, rows = Batch.of(prefixes, torch.device("cpu")), prefixes.rows()
    found = network.encode(batch, network.item_vectors(batch.inputs), None)[0][: len(rows)]
    expected = torch.stack([plain(network, rows[row].tolist()) for row in range(len(rows))])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
