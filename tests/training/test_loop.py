import numpy as np
import pytest
import torch

from sessionrank.artifacts.tensors import load_tensors
from sessionrank.storage import read_json
from sessionrank.training import phases
from sessionrank_models.optimizer import RowAdam
from training.workers import fpmc_gradients, in_group, mhgnn_gradients, numbers_loop, train_on_numbers


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_two_workers_give_the_gradients_of_one(tmp_path):
    alone = mhgnn_gradients(tmp_path)
    assert all(gradient.abs().sum() > 0 for gradient in alone.values())
    for gradients in in_group(2, tmp_path, mhgnn_gradients):
        torch.testing.assert_close(gradients, alone, atol=2e-5, rtol=1e-4)


def test_so_they_do_for_a_network_that_is_nothing_but_tables(tmp_path):
    alone = fpmc_gradients(tmp_path)
    for gradients in in_group(2, tmp_path, fpmc_gradients):
        torch.testing.assert_close(gradients, alone, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("workers", [2, 3])
def test_workers_share_the_same_batches_and_count_each_example_once(workers, tmp_path):
    batches, history = train_on_numbers(tmp_path / "alone")
    assert sorted(np.concatenate(batches[:5])) == sorted(np.concatenate(batches[5:])) == list(range(40))
    results = in_group(workers, tmp_path, train_on_numbers)
    shares = zip(*(seen for seen, _ in results), strict=True)
    assert [[value for share in batch for value in share] for batch in shares] == batches
    for _, theirs in results:
        assert theirs == [pytest.approx(epoch, rel=1e-5) for epoch in history]


def test_data_larger_than_a_window_is_still_used_once_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "WINDOW_EXAMPLES", 25)
    batches, _ = train_on_numbers(tmp_path)
    assert len(batches) == 12
    assert sorted(np.concatenate(batches[:6])) == sorted(np.concatenate(batches[6:])) == list(range(40))


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    loop = numbers_loop(tmp_path, epochs=20, best=1.0)
    loop.run()
    report = read_json(loop.phase.report)
    assert (report["best_epoch"], len(report["history"])) == (2, 4)
    assert load_tensors(loop.phase.weights)[0]["value"].item() == pytest.approx(1.0, abs=0.15)


def test_row_adam_is_adam_on_the_touched_rows_and_leaves_the_others():
    torch.manual_seed(0)
    start, rows = torch.randn(6, 3), torch.tensor([1, 4])
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start[rows].clone())
    optimizers = RowAdam([ours], 0.01), torch.optim.Adam([theirs], 0.1, weight_decay=0.01)
    for _ in range(4):
        theirs.grad = torch.randn(2, 3)
        ours.grad = torch.sparse_coo_tensor(rows[None], theirs.grad.clone(), (6, 3), check_invariants=True).coalesce()
        optimizers[0].step(0.1)
        optimizers[1].step()
    torch.testing.assert_close(ours[rows], theirs.data)
    assert torch.equal(ours[[0, 2, 3, 5]], start[[0, 2, 3, 5]])
