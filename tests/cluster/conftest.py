import os
import shutil
import tempfile
from pathlib import Path

import pytest

from cluster.network import MINIO, Laptop


@pytest.fixture(scope="module")
def laptop():
    if os.geteuid() != 0 or not (MINIO and shutil.which("ip")):
        pytest.skip("network namespaces need root and iproute2, and `make test-cluster` installs the S3 server")
    folder = Path(tempfile.mkdtemp(prefix="sr", dir="/tmp"))  # Ray's socket paths must be short
    host = Laptop(folder)
    try:
        host.start_s3()
        yield host
    finally:
        host.kill()
        for path in (folder, f"{folder}-kernels"):
            shutil.rmtree(path, ignore_errors=True)
