import pyarrow as pa
import pytest
from hypothesis import settings

import sessionrank
from sessionrank.cluster.local import ray_session
from sessionrank.data.simulation import shop_log
from support import SMALL, write_log

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_ray():
    """One private Ray for every job that a test runs in this process."""
    with ray_session():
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
