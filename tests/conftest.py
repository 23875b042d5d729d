from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import settings

import sessionrank
from recommend import shop as rich_shop
from search.fixtures import DEMO, sessions
from sessionrank.data.simulation import shop_log
from sessionrank.runtime.session import ray_session
from sessionrank_models.search.network import SearchConfig
from support import SMALL, write_lines, write_log

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process has the tests that share a Ray. The other has those that start their own, and some that need none."""
    for item in items:
        alone = {item.path.parent.name, item.path.stem} & {
            "cluster",
            "test_closed_by_default",
            "test_contract",
            "test_gpu",
            "test_interruptions",
            "test_networks",
            "test_own_models",
            "test_tutorials",
        }
        item.add_marker(pytest.mark.xdist_group("alone" if alone else "shared"))


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    """Services keep their promotions here, and not in the user's home."""
    with patch.dict("os.environ", XDG_STATE_HOME=str(tmp_path_factory.mktemp("state"))):
        yield


@pytest.fixture(scope="session")
def shared_ray():
    """One private Ray for every job that a test runs in this process."""
    # Tiny networks gain nothing from a second thread, which would wait on the other test process.
    with ray_session(), patch.object(SearchConfig, "THREAD_BATCH", 1000):
        yield


@pytest.fixture(scope="session")
def run_job(shared_ray, tmp_path_factory):
    def run(*words, job=None, out=None):
        return sessionrank.run(job, out or tmp_path_factory.mktemp("run"), words, quiet=True)

    return run


@pytest.fixture(scope="session")
def shop():
    """Simulated sessions, oldest first."""
    log = shop_log(1500, 200).group_by("session_id", use_threads=False).aggregate([("item_id", "list")])
    return pa.table(log).sort_by("session_id")["item_id_list"].to_pylist()


@pytest.fixture(scope="session")
def shop_files(shop, tmp_path_factory):
    """A log, and the sessions that follow it."""
    folder = tmp_path_factory.mktemp("shop")
    return write_log(folder / "log.csv", shop[:1350]), write_log(folder / "later.csv", shop[1350:], 1_800_000_000)


@pytest.fixture(scope="session")
def trained(run_job, shop_files):
    return run_job(f"data.path={shop_files[0]}", f"data.test_path={shop_files[1]}", *SMALL)


@pytest.fixture(scope="session")
def run_shop(shared_ray, tmp_path_factory):
    """Trains on the sessions before `LATER`, if the log has any, and tests on the others."""

    def run(log, *words, items=None):
        folder, later = tmp_path_factory.mktemp("rich"), log.groupby("session_id")["timestamp"].transform("min")
        if not (later := later >= rich_shop.LATER).all():
            log[later].to_csv(folder / "later.csv", index=False)
            log, words = log[~later], [*words, f"data.test_path={folder}/later.csv", "data.max_visitor_share=1"]
        items = rich_shop.catalogue() if items is None else items
        return sessionrank.run(None, folder / "run", [*rich_shop.SETTINGS, *words], data=log, items=items, quiet=True)

    return run


@pytest.fixture(scope="session")
def rich(run_shop):
    return run_shop(rich_shop.events())


@pytest.fixture(scope="session")
def tuned(run_job, shop_files):
    """Its own config learns slowly, and some of the others not at all."""
    space = "tune.space={train.learning_rate: {grid: [0.02, 1.0e-6, 1.0e-7]}, model.layers: {choice: [1, 2]}}"
    words = [f"data.path={shop_files[0]}", f"data.test_path={shop_files[1]}", *SMALL, "train.learning_rate=1e-4"]
    return run_job(*words, "tune.trials=8", "tune.first_rung=0.2", "tune.reduction=2", space)


@pytest.fixture(scope="session")
def lists_file(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("lists") / "lists.txt"
    rows = enumerate(random.normal(size=(2000, 3)))
    path.write_text("".join(f"{int(a + noise > 0.5)} qid:{n // 10} 1:{a:.3f} 2:{b:.3f}\n" for n, (a, b, noise) in rows))
    return path


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searches")
    return write_lines(folder / "log.jsonl", sessions(300)), write_lines(folder / "later.jsonl", sessions(40, seed=1))


@pytest.fixture(scope="session")
def coca(run_job, logs):
    return run_job(
        f"data.path={logs[0]}",
        f"data.test_path={logs[1]}",
        "train.workers=2",
        "train.epochs=2",
        "data.text_encoder=none",
        job=DEMO,
    )
