"""The batched model against the paper's equations, written out for one session at a time."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sessionrank_models import devices
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import TrainingExamples
from sessionrank_models.recommend.mhgnn_li import MhgnnLi, MhgnnLiConfig
from sessionrank_models.recommend.prefixes import Examples
from sessionrank_models.step import Step
from support import random_sessions

ITEMS = 25
PAST = random_sessions(1, 30, ITEMS)
SESSIONS = [*random_sessions(2, 4, ITEMS), [3, 3, 3, 4, 3]]
VARIANTS = [
    {},
    {"layers": 3, "context_windows": (2, 3, 4, 5, 6)},
    {"similarity": "dot", "residual": False},
    {"hypergraph": False, "layers": 2},
    {"transition_edges": False, "context_windows": ()},
    {"transition_edges": False, "context_windows": (), "interest_edges": False},
    *({switch: False} for switch in ("line_graph", "attention", "gru", "positions", "soft_attention")),
    *({switch: False} for switch in ("self_gating", "interest_edges", "transition_edges")),
    {"interest_weight": 0, "contrastive_weight": 0},
]


def data_hyperedges(clicks, config):
    edges = set()
    steps = list(pairwise(clicks))
    for item in clicks if config.transition_edges else ():
        edges.add(frozenset([item, *(a for a, b in steps if b == item)]))
        edges.add(frozenset([item, *(b for a, b in steps if a == item)]))
    for size in config.context_windows:
        edges |= {frozenset(clicks[at : at + size]) for at in range(len(clicks) - size + 1)}
    return [sorted(edge) for edge in edges if len(edge) > 1]


def attend(query, against, vectors):
    if query is None:
        return torch.stack(vectors).mean(0)
    weights = torch.stack([F.leaky_relu(query @ (against * vector), 0.2) for vector in vectors]).softmax(0)
    return weights @ torch.stack(vectors)


def hypergraph_channel(model, table, clicks):
    config, nodes = model.config, list(dict.fromkeys(clicks))
    size, chunks = config.dimension // config.interests, []
    for k in range(config.interests):
        chunk = slice(k * size, (k + 1) * size)
        h = {item: table[item, chunk] for item in nodes}
        edges = data_hyperedges(clicks, config)
        if config.interest_edges:
            prototype = model.items.weight[:, chunk].mean(0)
            nearest = sorted(nodes, key=lambda item: -F.cosine_similarity(prototype, h[item], dim=0).item())
            edges.append(nearest[: math.floor(config.sparsity * len(nodes)) + 1])
        for layer in model.layers:
            q1, q2 = (None, None) if layer.queries is None else layer.queries[:, k]
            f = [attend(q1, sum(h[o] for o in edge) / len(edge), [h[o] for o in edge]) for edge in edges]  # 5, 6
            s, updated = sum(h.values()) / len(h), {}
            for item in nodes:  # 7
                around = [feature for feature, edge in zip(f, edges, strict=True) if item in edge]
                message = attend(q2, h[item] + s, around) if around else torch.zeros(size)
                updated[item] = h[item] + message if config.residual else message
            h = updated
        chunks.append(h)
    return {item: torch.cat([h[item] for h in chunks]) for item in nodes}


def fuse(fusion, table, clicks, h):
    g, fused = torch.zeros(table.shape[1]), []
    gru = fusion.gru
    for item in clicks:  # 1-4
        xr, xa, xg = (gru.weight_ih @ table[item] + gru.bias_ih).chunk(3)
        hr, ha, hg = (gru.weight_hh @ g + gru.bias_hh).chunk(3)
        r, a = torch.sigmoid(xr + hr), 1 - torch.sigmoid(xa + ha)
        g = (1 - a) * g + a * torch.tanh(xg + r * hg)
        chi = [fusion.query.weight[0] @ torch.tanh(fusion.project(v)) for v in (h[item], g)]  # 12, 13
        alpha = chi[0].exp() / (chi[0].exp() + chi[1].exp())  # 14
        fused.append(alpha * h[item] + (1 - alpha) * g)  # 15
    return torch.stack(fused)


def read_out(readout, config, x):
    size, parts = config.dimension // config.interests, []
    for k in range(config.interests):
        chunk = slice(k * size, (k + 1) * size)
        h, total = x[:, chunk], 0
        w2 = torch.cat([readout.w2_mean.weight[k], readout.w2_last.weight[k]], 1)
        q = torch.cat([layer.weight[k, 0] for layer in (readout.q3, readout.q4, readout.q5)])
        b = torch.cat([layer.bias[chunk] for layer in (readout.w3, readout.w4, readout.w5)])
        star = w2 @ torch.cat([h.mean(0), h[-1]])  # 17
        for i in range(len(h)):
            position = readout.positions[len(h) - 1 - i, chunk] if config.positions else 0
            z = torch.tanh(readout.w1.weight[k] @ h[i] + position)  # 16
            joined = [readout.w3.weight[k] @ (h[i] * star), readout.w4.weight[k] @ star, readout.w5.weight[k] @ z]
            total = total + q @ torch.sigmoid(torch.cat(joined) + b) * h[i]  # 18, 19
        parts.append(total)
    return torch.cat(parts)


def line_channel(line, config, table, clicks):
    overlap = [len(set(clicks) & set(past)) / len(set(clicks) | set(past)) for past in PAST]
    linked = [n for n in sorted(range(len(PAST)), key=lambda n: (-overlap[n], -n))[: config.neighbours] if overlap[n]]
    gated = table * torch.sigmoid(line.gate(table)) if config.self_gating else table
    h = torch.stack([gated[list(set(clicks))].mean(0), *(gated[list(set(PAST[n]))].mean(0).detach() for n in linked)])
    a = torch.eye(len(h))
    a[0, 1:] = a[1:, 0] = torch.tensor([overlap[n] for n in linked])
    layers = [h]
    for layer in line.layers:
        layers.append(torch.diag(1 / a.sum(1)) @ a @ layers[-1] @ layer.weight.T)  # 10
    return torch.stack(layers).mean(0)[0]  # 11


def plain_loss(model, seed):
    config, weight = model.config, model.items.weight
    table = F.normalize(weight, dim=1) if config.similarity == "cosine" else weight
    loss, queries, views = 0, [], []
    for session in SESSIONS:
        for end in range(1, len(session)):
            clicks, within, between = session[:end][-config.max_length :], 0, 0
            if config.hypergraph:
                h = hypergraph_channel(model, table, clicks)
                x = fuse(model.fusion, table, clicks, h) if config.gru else torch.stack([h[i] for i in clicks])
                within = read_out(model.readout, config, x) if config.soft_attention else x.mean(0)
                for k, chunk in enumerate((sum(h.values()) / len(h)).chunk(config.interests)):  # 8, 9
                    if config.interest_weight:
                        loss = loss - config.interest_weight * model.classifier(chunk).softmax(0)[k].log()
            if config.line_graph:
                between = line_channel(model.line_graph, config, table, clicks)
            query = within + between  # 20
            queries.append(config.scale * query / query.norm() if config.similarity == "cosine" else query)
            loss = loss - (table @ queries[-1]).softmax(0)[session[end]].log()  # 21-23
            views.append((within, between))
    if config.hypergraph and config.line_graph:  # 25
        draws = torch.rand(len(views) + config.dimension, generator=torch.Generator().manual_seed(seed), dtype=float)
        rows, columns = draws[: len(views)].argsort(), draws[len(views) :].argsort()
        for (within, between), row in zip(views, rows, strict=True):
            agree, disagree = torch.sigmoid(within @ between), torch.sigmoid(views[row][0][columns] @ between)
            loss = loss - config.contrastive_weight * (agree.log() + (1 - disagree).log())
    return loss, torch.stack(queries)


def build(**settings):
    defaults = {"dimension": 12, "interests": 3, "max_length": 6, "dropout": 0, "init_std": 0.3}
    config = MhgnnLiConfig(**defaults | {"interest_weight": 0.3, "contrastive_weight": 0.2} | settings)
    torch.manual_seed(0)
    model, index = MhgnnLi(config, ITEMS), SessionIndex(Ragged.from_rows(PAST), ITEMS)
    examples = Examples.of(Ragged.from_rows(SESSIONS))
    inputs = TrainingExamples(config.inputs, config.inputs.prepare(examples.prefixes, index), examples.targets, index)
    return model, inputs.batch(np.arange(len(inputs)), torch.device("cpu"))


def step_of(batch, seed):
    return Step(len(batch[1]), slice(0, len(batch[1])), torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("kernels", [True, False], ids=["numba", "pyg"])
@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_scores_loss_and_gradients_follow_the_equations(settings, kernels, monkeypatch):
    monkeypatch.setattr(devices, "CPU_TYPES", {"cpu"} if kernels else set())
    model, batch = build(**settings)
    expected, queries = plain_loss(model, seed=5)
    loss = model(batch, step_of(batch, 5))
    torch.testing.assert_close(model.queries(batch[0]), queries, atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(loss, expected, atol=1e-3, rtol=1e-5)
    parameters = list(model.parameters())  # DDP needs every one of them to get a gradient
    for ours, theirs in zip(*(torch.autograd.grad(value, parameters) for value in (loss, expected)), strict=True):
        torch.testing.assert_close(ours.to_dense(), theirs, atol=2e-3, rtol=1e-3)


def test_sampled_softmax_estimates_the_full_one():
    plain = {"interest_weight": 0, "contrastive_weight": 0, "scale": 1.0}
    full, batch = build(**plain)
    sampled, _ = build(negatives=15, **plain)
    sampled.set_popularity(np.arange(1, ITEMS + 1) ** 2)
    with torch.no_grad():
        losses = [sampled(batch, step_of(batch, seed)).item() for seed in range(200)]
        assert np.mean(losses) == pytest.approx(full(batch, step_of(batch, 0)).item(), rel=0.025)
    assert np.std(losses) > 0


def test_bfloat16_gradients_point_the_same_way():
    model, batch = build()
    gradients = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            loss = model(batch, step_of(batch, 0))
        gradients.append(torch.cat([g.to_dense().flatten() for g in torch.autograd.grad(loss, model.parameters())]))
    assert F.cosine_similarity(*gradients, dim=0) > 0.995
