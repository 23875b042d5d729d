"""The ELM against the paper's formulas and general-purpose solvers."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st

from sessionrank.runtime.datasets import Pieces
from sessionrank.training.blocks import RayBlocks
from sessionrank_models.arrays import offsets_of
from sessionrank_models.rerank import fitting
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.fitting import fit_elm
from sessionrank_models.rerank.lists import InMemory, Lists

SMALL = ElmConfig(hidden=24, embedding=4, ridge=1.0, newton_steps=30)


def make_lists(count, utility=lambda x: x[:, 0] * x[:, 1] + 0.5 * x[:, 2], seed=0, sizes=(4, 15)):
    """Each list's row of highest noisy utility is relevant."""
    random = np.random.default_rng(seed)
    offsets = offsets_of(random.integers(*sizes, count))
    features = random.normal(size=(offsets[-1], 4)).astype(np.float32)
    labels = np.zeros(offsets[-1], np.float32)
    for rows in np.split(np.arange(offsets[-1]), offsets[1:-1]):
        labels[rows[np.argmax(utility(features[rows]) + 0.2 * random.gumbel(size=len(rows)))]] = 1
    return Lists(offsets, features, labels)


def each(lists, values):
    return np.split(np.asarray(values, np.float64), lists.offsets[1:-1])


def accuracy(elm, lists):
    return lists.labels[lists.order(elm.scores(lists))][lists.offsets[:-1]].mean()


def test_the_closed_form_is_ridge_regression_centred_within_lists():
    lists = make_lists(60)
    elm = fit_elm(InMemory([lists]), SMALL.model_copy(update={"newton_steps": 0}), values=True)
    z = elm.design(elm.standardised(lists)).double().numpy()
    centred = np.concatenate([part - part.mean(0) for part in each(lists, z)])
    penalty, zeros = np.eye(z.shape[1]), np.zeros(z.shape[1])
    expected = np.linalg.lstsq(np.vstack([centred, penalty]), np.append(lists.labels, zeros))[0]
    assert elm.scores(lists) == pytest.approx(z @ expected, abs=1e-3)
    z = np.pad(z, ((0, 0), (0, 1)), constant_values=1)
    expected = np.linalg.lstsq(np.vstack([z, np.pad(penalty, ((0, 0), (0, 1)))]), np.append(lists.labels, zeros))[0]
    assert elm.values(lists) == pytest.approx(z @ expected, abs=1e-3)


@pytest.mark.parametrize("exact_hessian", [True, False])
def test_refinement_reaches_the_minimum_of_the_listwise_loss(exact_hessian, monkeypatch):
    monkeypatch.setattr(fitting, "HESSIAN_ROWS", 10**9 if exact_hessian else 0)
    lists = make_lists(300)
    elm = fit_elm(InMemory([lists]), SMALL)
    designs, labels = each(lists, elm.design(elm.standardised(lists))), each(lists, lists.labels)

    def loss(w):
        logs = [scipy.special.log_softmax(z @ w) for z in designs]
        value = w @ w / 2 - sum(log @ y for log, y in zip(logs, labels, strict=True))
        return value, w + sum((np.exp(log) - y) @ z for log, y, z in zip(logs, labels, designs, strict=True))

    best = scipy.optimize.minimize(loss, np.zeros(len(elm.output)), jac=True, method="L-BFGS-B")
    assert loss(elm.output.double().numpy())[0] == pytest.approx(best.fun, rel=5e-4)


@pytest.mark.parametrize("count", [40, 2], ids=["primal", "dual"])
def test_the_embedding_solves_the_papers_eigenproblem(count):
    lists, config = make_lists(count, sizes=(6, 9)), SMALL.model_copy(update={"graph_neighbours": 3, "smoothness": 2})
    elm = fit_elm(InMemory([lists]), config)
    x = elm.standardised(lists).features
    h, blocks = elm.hidden(torch.from_numpy(x)).double().numpy(), []
    for rows in each(lists, x):
        distances = ((rows[:, None] - rows) ** 2).sum(-1)
        near = np.argsort(np.argsort(distances)) <= 3
        weights = near * np.exp(-distances / (2 * x.shape[1]))
        weights = (weights + weights.T) / 2
        blocks.append(np.diag(weights.sum(1)) - weights)
    laplacian = scipy.linalg.block_diag(*blocks)
    if len(h) > h.shape[1]:  # eq. 9-10
        gammas, v = scipy.linalg.eig(np.eye(h.shape[1]) + 2 * h.T @ laplacian @ h, h.T @ h)
    else:  # eq. 11-12
        gammas, u = scipy.linalg.eig(np.eye(len(h)) + 2 * laplacian @ h @ h.T, h @ h.T)
        v = h.T @ u
    expected = (h @ v.real)[:, np.argsort(np.abs(gammas))[1:5]]
    ours = h @ elm.beta.double().numpy()
    cosines = (ours * expected).sum(0) / np.linalg.norm(ours, axis=0) / np.linalg.norm(expected, axis=0)
    assert np.abs(cosines) == pytest.approx(1, abs=1e-3)


def test_the_hidden_layer_learns_what_a_line_cannot():
    train, test = make_lists(1500), make_lists(500, seed=1)
    linear, full = (fit_elm(InMemory([train]), ElmConfig(hidden=n, context=False, ridge=1)) for n in (0, 100))
    assert accuracy(full, test) > 0.65 > 0.4 > accuracy(linear, test)


def test_the_context_learns_what_no_single_row_tells():
    def utility(x):  # the top of the list decides whether feature 1 is good or bad
        return np.sign(x[:2, 0].sum()) * x[:, 1]

    train, test = make_lists(2500, utility), make_lists(500, utility, seed=1)
    config = ElmConfig(hidden=30, embedding=0, ridge=1)
    alone, with_context = (fit_elm(InMemory([train]), config.model_copy(update={"context": c})) for c in (False, True))
    assert accuracy(with_context, test) > accuracy(alone, test) + 0.08


def test_sums_over_ray_blocks_equal_the_solve_in_memory(shared_ray, monkeypatch):
    monkeypatch.setattr(fitting, "GRAPH_ROWS", 3000)
    lists = make_lists(1200)
    whole = fit_elm(InMemory([lists]), SMALL, values=True)
    parts = fit_elm(RayBlocks(Pieces.of(lists.pieces(2500))), SMALL, values=True)
    assert parts.scores(lists) == pytest.approx(whole.scores(lists), abs=2e-3)
    assert parts.values(lists) == pytest.approx(whole.values(lists), abs=1e-3)


def test_a_list_is_scored_the_same_alone():
    lists = make_lists(50)
    elm = fit_elm(InMemory([lists]), SMALL)
    assert elm.scores(lists.take(np.array([7]))) == pytest.approx(each(lists, elm.scores(lists))[7], abs=1e-4)


odd_value = st.sampled_from([0.0, 1.0, -1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan])


@given(st.integers(0, 99), st.lists(odd_value, min_size=1, max_size=3), st.sampled_from([0, 1, 1e9]), st.booleans())
def test_odd_values_single_rows_and_lists_with_nothing_relevant_give_finite_scores(seed, odd, label, everywhere):
    lists, random = make_lists(1 + seed % 9, seed=seed, sizes=(1, 2 + seed % 4)), np.random.default_rng(seed)
    features = random.choice(odd, lists.features.shape).astype(np.float32)
    features = features if everywhere else np.where(random.random(4) < 0.5, features, lists.features)
    strange = replace(lists, features=features, labels=lists.labels * np.float32(label))
    for train, test in ((strange, strange), (strange, lists), (lists, strange)):
        elm = fit_elm(InMemory([train]), SMALL, values=True)
        assert np.isfinite(elm.scores(test)).all() and np.isfinite(elm.values(test)).all()


def test_a_list_of_weight_two_counts_as_two_lists():
    lists, twice = make_lists(80), np.arange(0, 80, 3)
    elm = fit_elm(InMemory([lists]), SMALL)
    weights = (1 + np.isin(np.arange(80), twice)).astype(np.float32)
    weighted, doubled = replace(lists, weights=weights), Lists.concat([lists, lists.take(twice)])
    for sums in (fitting._centred_sums, lambda each, z: fitting._newton_sums(each, z, elm.output, 0)):
        found, expected = (sums(each, elm.design(elm.standardised(each))) for each in (weighted, doubled))
        assert all(
            ours == pytest.approx(theirs, rel=1e-3, abs=1e-2) for ours, theirs in zip(found, expected, strict=True)
        )
