import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from ray import serve

from sessionrank.serving.application import build
from sessionrank.serving.batching import Batcher
from support import free_port


class Doubler:
    def __init__(self):
        self.batches = []

    def answer(self, requests):
        self.batches.append(len(requests))
        time.sleep(0.002)
        return [2 * request for request in requests]


def test_requests_are_batched_and_one_that_breaks_the_model_fails_alone():
    async def ask(requests):
        batcher = Batcher(model, ThreadPoolExecutor(1), max_queue=99)
        return await asyncio.gather(*map(batcher.submit, requests), return_exceptions=True)

    model = Doubler()
    *first, broken, last = asyncio.run(ask([*range(30), None, 7]))
    assert (first, last) == (list(range(0, 60, 2)), 14) and isinstance(broken, TypeError)
    assert max(model.batches) > 1


@pytest.mark.slow
def test_the_application_builds_from_the_arguments_of_a_serve_config(trained, shared_ray):
    """As Serve's controller does it for `import_path` and `args`."""
    from ray.serve._private.api import call_user_app_builder_with_args_if_necessary

    port = free_port()
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(
            call_user_app_builder_with_args_if_necessary(build, {"models": [f"shop={trained.path}"], "replicas": 1})
        )
        reply = httpx.post(f"http://127.0.0.1:{port}/v1/recommend", json={"items": ["sku-1"]}, trust_env=False).json()
    finally:
        serve.shutdown()
    assert reply["model"] == "shop" and len(reply["items"]) == 20
