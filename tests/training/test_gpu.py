"""The GPU's way of training and ranking. Without a GPU its code runs on the CPU, and all but the capture is tested."""

import copy

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from sessionrank.testing.search import TaskSubject
from sessionrank_models import devices
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.capture import CapturedStepper
from sessionrank_models.recommend.content import Content
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import TrainingExamples
from sessionrank_models.recommend.network import NetworkConfig
from sessionrank_models.recommend.prefixes import Examples
from sessionrank_models.recommend.recommender import Recommender
from sessionrank_models.recommend.room import Room
from sessionrank_models.registry import built_in
from sessionrank_models.step import Step, Stepper
from support import random_sessions
from training.workers import in_group, mhgnn_gradients_on_gpu

ITEMS = 300
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
NETWORKS = {name: config for name, config in built_in("recommend").items() if issubclass(config, NetworkConfig)}
FIXED = [name for name, config in NETWORKS.items() if config.FIXED_SHAPES]
needs_gpu = pytest.mark.skipif(DEVICE.type == "cpu", reason="there is no GPU")


@pytest.fixture
def as_on_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return lambda: monkeypatch.setattr(devices, "CPU_TYPES", {"cpu"} - {DEVICE.type})


def build(name, rich=False, sessions=120, **settings):
    """`rich` adds an item table, marks and weights."""
    config, random = NETWORKS[name](**{"dimension": 20, "dropout": 0} | settings), np.random.default_rng(0)
    clicks = Ragged.from_rows([*random_sessions(0, sessions, ITEMS), *random_sessions(1, 3, 9, 40)])
    marks = random.integers(2, size=(len(clicks.values), 3), dtype=np.int32) if rich else None
    index, examples = SessionIndex(clicks, ITEMS), Examples.of(clicks, marks=marks)
    torch.manual_seed(0)
    network = config.network(ITEMS)
    if rich:
        tags = Ragged.from_rows([[0, *random.permutation(9)[: random.integers(3)] + 1] for _ in range(ITEMS)])
        weights, text = random.random(len(tags.values), np.float32), random.random((ITEMS, 4), np.float32)
        network.extend(Content(tags, weights, np.zeros(10, np.int32), 1, text), marked=True)
    network.set_popularity(np.bincount(clicks.values, minlength=ITEMS))
    inputs = config.inputs.prepare(examples.prefixes, index, examples.session)
    worth = random.random(len(examples), np.float32) if rich else None
    return network, TrainingExamples(config.inputs, inputs, examples.targets, index, worth, together=4)


def trained(kind, network, examples, steps=12):
    """Each step's loss, and Adam's means. The first batch is of short prefixes, so later ones outgrow it."""
    stepper, results = kind(copy.deepcopy(network), seed=0, precision="float32"), []
    batches = np.array_split(examples.order(np.random.default_rng(0)), steps)
    for number, rows in enumerate([np.flatnonzero(examples.inputs.prefixes.lengths == 1)[: len(batches[0])], *batches]):
        results.append(stepper.step(stepper.batch(examples, rows), len(rows), number, 1e-4 * (number + 1)).item())
    return results, means_of(stepper)


def means_of(stepper):
    return [state["mean"].cpu() for _, state in sorted(stepper.optimizer.state.items())]


def assert_alike(ours, theirs):
    """Adam's mean is a sum of all steps' gradients."""
    assert ours[0] == pytest.approx(theirs[0], rel=2e-4)
    torch.testing.assert_close(ours[1], theirs[1], atol=2e-4, rtol=2e-2)


@pytest.mark.parametrize("rich", [False, True], ids=["ids", "rich"])
@pytest.mark.parametrize("name", NETWORKS)
def test_losses_and_gradients_are_those_of_the_cpu(name, rich, as_on_gpu):
    """A real GPU draws other numbers, so there nothing is left to chance."""
    certain = {"negatives": 0, "id_dropout": 0} | ({"contrastive_weight": 0} if name == "mhgnn-li" else {})
    network, examples = build(name, rich, **certain if DEVICE.type == "cuda" else {"negatives": 50})
    expected = trained(Stepper, network, examples)
    as_on_gpu()
    assert_alike(trained(CapturedStepper if name in FIXED else Stepper, network.to(DEVICE), examples), expected)


@needs_gpu
@pytest.mark.parametrize("name", FIXED)
def test_a_replayed_step_draws_the_numbers_of_a_plain_one(name, as_on_gpu):
    network, examples = build(name, rich=True, negatives=50)
    assert_alike(*(trained(kind, network.to(DEVICE), examples) for kind in (CapturedStepper, Stepper)))


@pytest.mark.parametrize("name", FIXED)
def test_a_step_reads_no_value_on_the_host(name, as_on_gpu):
    """Fake tensors have shapes and no values, and so raise an error wherever a GPU would make the host wait."""
    network, examples = build(name, rich=True, negatives=50, dropout=0.3)
    as_on_gpu()
    room = Room(batch := examples.batch(np.arange(65), torch.device("cpu")), DEVICE)
    room.load(batch)
    step = Step(64, slice(0, 64), torch.Generator(DEVICE))
    network.to(DEVICE)(room.labelled, step)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        labelled = room.labelled
        for part in (labelled[0], *(x for x in vars(labelled[0]).values() if hasattr(x, "parts"))):
            vars(part).update({key: mode.from_tensor(x) for key, x in vars(part).items() if torch.is_tensor(x)})
        assert network(labelled, step).shape == ()


def test_an_epoch_is_captured_a_few_times_and_later_ones_hardly_ever(as_on_gpu):
    network, examples = build("gru4rec", sessions=2000)
    as_on_gpu()
    stepper, captures = CapturedStepper(network.to(DEVICE), seed=0), []
    for epoch in range(2):
        for rows in np.array_split(examples.order(np.random.default_rng(epoch)), 40):
            stepper.step(stepper.batch(examples, rows), len(rows), 0, 1e-3)
        captures.append(stepper.captures)
    assert captures[0] <= 5 and captures[1] <= captures[0] + 1


@pytest.mark.parametrize(
    "name", ["sasrec", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gru4rec", "mhgnn-li"))]
)
def test_the_step_is_one_graph_that_serves_a_whole_epoch(name, as_on_gpu):
    """Like a CUDA graph, the traced one replays forward, backward and Adam on fixed tensors, without our Python."""
    network, examples = build(name, rich=True, negatives=50)
    as_on_gpu()
    rows = examples.order(np.random.default_rng(0))
    batches = [
        examples.batch(np.append(own, own[-1]), torch.device("cpu"))
        for own in rows[: len(rows) // 60 * 60].reshape(-1, 60)
    ]
    room = None
    for batch in batches * 2:
        room = room if room and room.load(batch) else Room(batch, DEVICE, room)

    def epoch(traced):
        stepper, losses = Stepper(copy.deepcopy(network).to(DEVICE), seed=0, precision="float32"), []

        def eager():
            return stepper._step(room.labelled, 60, 1e-3)

        step = eager
        for number, batch in enumerate(batches):
            assert room.load(batch)
            with stepper._seeded(number):
                if traced and number == 1:  # tracing also takes the step
                    step = torch.no_grad()(make_fx(eager)().forward)
                else:
                    losses.append(step().item())
        return losses[2 - traced :], means_of(stepper)

    assert_alike(epoch(traced=True), epoch(traced=False))


@pytest.mark.parametrize("name", NETWORKS)
def test_lists_are_those_of_the_cpu(name, as_on_gpu):
    network, examples = build(name, rich=True)

    def lists():
        recommender = Recommender(network.config, np.ones(ITEMS), examples.index, network.eval())
        return recommender.top(examples.inputs.prefixes, ["first_stage"], 20)["first_stage"]

    items, scores = lists()
    as_on_gpu()
    network.to(DEVICE)
    found = lists()
    assert (found[0] == items).mean() > 0.995 and found[1] == pytest.approx(scores, abs=1e-3)


@needs_gpu
def test_two_workers_on_a_gpu_give_the_gradients_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    alone = mhgnn_gradients_on_gpu(tmp_path)
    for gradients in in_group(2, tmp_path, mhgnn_gradients_on_gpu):
        torch.testing.assert_close(gradients, alone, atol=2e-3, rtol=1e-2)


@needs_gpu
@pytest.mark.parametrize("name", ["coca", "hba", "cars", "session-graph"])
def test_a_search_network_learns_in_mixed_precision(name):
    config = built_in("search")[name](encoder="cross-encoder/ms-marco-TinyBERT-L2-v2")
    subject = TaskSubject(config)
    subject.train(DEVICE, "bfloat16")
    cases, answers = subject.new_cases()
    found = subject.scores(cases)
    assert np.mean([row.argmax() == answer for row, answer in zip(found, answers, strict=True)]) >= 0.9
    subject.network.cpu()
    assert np.concatenate(found) == pytest.approx(np.concatenate(subject.scores(cases)), abs=0.02)
