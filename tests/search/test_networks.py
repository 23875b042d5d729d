"""The contract of every search network, and each one's own parts."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from search.fixtures import Subject, contrastive_gradients, simulated
from sessionrank_models.registry import built_in
from sessionrank_models.search import cross_encoder
from sessionrank_models.search.cases import Case, Document, Turn
from sessionrank_models.search.coca import CocaConfig, augmented
from sessionrank_models.search.examples import Role, packed, unpacked
from sessionrank_models.search.hba import HbaConfig
from sessionrank_models.search.network import SearchConfig
from sessionrank_models.search.session_graph import HgPool, SessionGraphConfig
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.tokens import DELETED, MASKED
from sessionrank_models.step import Step, Stepper
from training.workers import in_group

NETWORKS = [config for config in built_in("search").values() if issubclass(config, SearchConfig)]
ODD = [
    Case((), "", (Document("a"),)),
    Case((Turn(""), Turn("no click", (Document("a", clicked=False),))), "[SEP]", (Document("a"), Document("b"))),
    Case(
        (Turn("long " * 900, (Document("a", "", "text " * 800, True),)),) * 20, "q " * 900, (Document("a", "t " * 999),)
    ),
    Case(
        (Turn("破冰游戏", (Document("a", "团队游戏", clicked=True),)),),
        "新员工",
        (Document("a", "培训", "游戏 " * 500),),
    ),
]


@pytest.fixture(scope="module", params=NETWORKS, ids=lambda config: config().name)
def learnt(request, tiny):
    subject = Subject(tiny, request.param())
    stepper = Stepper(subject.network, seed=0)
    rate, steps = max(request.param.LEARNING_RATE, 5e-4), 250 if request.param().name == "cars" else 150
    examples = [subject.example(*labelled) for labelled in simulated(8 * steps)]
    for step in range(steps):
        stepper.step(examples[8 * step : 8 * step + 8], 8, step, rate * (1 - step / steps))
    return subject


def test_it_learns_what_only_the_history_tells_and_falls_to_chance_without_it(learnt):
    def accuracy(cases):
        scores = network_scores(learnt.network, [learnt.example(case) for case in cases], "auto").reshape(-1, 4)
        return np.mean(scores.argmax(1) == [values.argmax() for values in labels])

    cases, labels, _ = zip(*simulated(400, seed=1), strict=True)
    assert accuracy(cases) > 0.95
    assert accuracy([replace(case, history=()) for case in cases]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_score_depends_on_neither_padding_nor_the_rest_of_the_batch(learnt, precision):
    cases = [*ODD, *(case for case, _, _ in simulated(6))]
    together = network_scores(learnt.network, [learnt.example(case) for case in cases], precision)
    singles = [replace(case, candidates=(candidate,)) for case in cases for candidate in case.candidates]
    alone = [network_scores(learnt.network, [learnt.example(case)], precision)[0] for case in singles]
    assert np.isfinite(together).all() and together == pytest.approx(
        alone, abs=1e-4 if precision == "float32" else 5e-3
    )


def test_suggestions_follow_the_sense(learnt):
    right = [learnt.network.suggestions(learnt.example(case))[:1] == [last] for case, _, last in simulated(20, seed=1)]
    assert np.mean(right) > 0.8 if learnt.network.config.suggests else not any(right)


@pytest.mark.parametrize(
    "config", [*(config() for config in NETWORKS), HbaConfig(skipped=True, loss="bce")], ids=lambda config: config.name
)
def test_every_part_gets_a_gradient(config, tiny):
    subject = Subject(tiny, config)
    stepper = Stepper(subject.network, seed=0, precision="float32")
    longer = ((replace(case, history=case.history * 2, query=last), y, last) for case, y, last in simulated(8))
    examples = [subject.example(*labelled) for labelled in longer]
    examples = [unpacked(packed(examples), row) for row in range(8)]
    for step in range(3):  # what starts at 0 holds back the gradients behind it for a step
        stepper.step(examples, 8, step, 1e-3)
    weights = {name: w for name, w in subject.network.named_parameters() if w.requires_grad and w.dim() > 1}
    idle = {name.rpartition(".")[0] for name, w in weights.items() if w.grad is None or not w.grad.any()}
    one_cluster = {"diff_pools.1.assign.lin_rel", "diff_pools.1.assign.lin_root"}
    assert idle <= {"projection", *one_cluster}


def test_the_contrastive_loss_and_gradients_on_two_workers_are_those_of_one(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "encoder").symlink_to(tiny)
    loss, gradients = contrastive_gradients(tmp_path)
    results = in_group(2, tmp_path, contrastive_gradients)
    assert sum(part for part, _ in results) == pytest.approx(loss, rel=1e-5) and "projection.weight" in gradients
    for _, theirs in results:
        torch.testing.assert_close(theirs, gradients, atol=1e-5, rtol=1e-3)

    monkeypatch.setattr(cross_encoder, "CHUNK_TOKENS", {"cpu": 50})
    monkeypatch.setattr(cross_encoder, "KEPT_BYTES", {"cpu": 0})
    torch.testing.assert_close(contrastive_gradients(tmp_path), (loss, gradients), atol=1e-5, rtol=1e-3)


def test_the_contrastive_loss_is_nt_xent(tiny):
    subject = Subject(tiny, CocaConfig(augmentations=("mask",), mask_rate=0))
    network, examples = subject.network, [subject.example(*labelled) for labelled in simulated(5)]
    inputs = [network._view(example, np.random.default_rng(0)).input for example in examples]
    z = network.projection(network.encoder(inputs * 2)[1])
    similar = (torch.cosine_similarity(z[:, None], z, dim=-1) / 0.1).exp()
    expected = sum(-(similar[i, (i + 5) % 10] / (similar[i].sum() - similar[i, i])).log() for i in range(10)) / 2
    loss = network.pretraining_loss(examples, Step(5, slice(0, 5), torch.Generator().manual_seed(0)))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_three_augmentations():
    sequence = [(role, back, [10 * back + role] * 50) for back in (2, 1, 0) for role in (Role.PAST_QUERY, Role.CLICKED)]

    def view(kind):
        return augmented(sequence, CocaConfig(augmentations=(kind,)), np.random.default_rng(0))

    assert np.mean([np.equal(words, MASKED) for _, _, words in view("mask")]) == pytest.approx(0.5, abs=0.1)
    assert sorted(words == [DELETED] for _, _, words in view("delete")) == [False] * 3 + [True] * 3
    swapped = view("reorder")
    assert sorted(swapped) == sorted(sequence) and sum(a != b for a, b in zip(swapped, sequence, strict=True)) == 4


def test_the_session_graph_has_the_papers_nodes_and_edges(tiny):
    subject = Subject(tiny, SessionGraphConfig(keywords=1))
    results = (
        Document("a", "zebra", "zebra", True),
        Document("b", "lion", "lion lion zebra", True),
        Document("c", "x"),
    )
    example = subject.example(Case((Turn("one", results), Turn("two")), "three", (Document("d", "four"),)))
    names = [f"{role.name} {subject.tokens.text(words)}" for role, _, words in example.texts(*Role)]
    assert {frozenset((names[a], names[b])) for a, b in example.edges.reshape(-1, 2)} == {
        frozenset(edge)
        for edge in [
            ("PAST_QUERY one", "CLICKED zebra"), ("PAST_QUERY one", "CLICKED lion"),
            ("PAST_QUERY one", "PAST_QUERY two"),
            ("KEYWORD zebra", "CLICKED zebra"), ("KEYWORD zebra", "CLICKED lion"), ("KEYWORD lion", "CLICKED lion"),
            ("PAST_QUERY two", "QUERY three"), ("QUERY three", "QUERY_KEYWORD three"),
        ]
    }  # fmt: skip


def test_hg_pool_pools_each_type_on_its_own():
    torch.manual_seed(0)
    pool, x, links = HgPool(8, 2), torch.randn(1, 6, 8), (torch.rand(1, 6, 6) < 0.5).float()
    types = torch.tensor([0, 0, 1, 3, 3, 3])
    pooled, adjacency, members = pool(x, links, torch.nn.functional.one_hot(types, 4).bool()[None])
    h = x + pool.convolve(x, links).tanh()
    p = [gnn(h, links)[0, types == kind].softmax(0) for kind, gnn in enumerate(pool.assign)]
    torch.testing.assert_close(pooled[0], torch.cat([p[kind].T @ h[0, types == kind] for kind in range(4)]))
    torch.testing.assert_close(adjacency[0, :2, 6:], p[0].T @ links[0, :2, 3:] @ p[3])
    assert members[0].any(1).tolist() == [True] * 4 + [False] * 2 + [True] * 2
