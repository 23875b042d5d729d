import pytest

from search.fixtures import TINY
from sessionrank.tasks.search.encoders import fetch_encoder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "encoder"
    fetch_encoder(TINY, folder)
    return folder
