"""One writer for a folder on S3: a lease that its holder renews, taken and kept by conditional writes."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import quote

from botocore.exceptions import BotoCoreError

from sessionrank.errors import SessionRankError
from sessionrank.storage import s3

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 30.0
_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict")


@contextmanager
def leasing(lock: Path) -> Iterator[Path]:
    """The folder of `lock`, as a path that can be written through only while the lease is held.

    A lease that nobody renews is waited for. One that is being renewed raises `BlockingIOError`.
    """
    holder, done = uuid.uuid4().hex, threading.Event()
    _take(lock, holder)

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(OSError, BotoCoreError):
                held = s3.call(lock, "head_object")
                if held["Metadata"].get("holder") == holder:
                    _write(lock, holder, IfMatch=held["ETag"])

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    folder = s3.s3_path(str(lock.parent), {"key": quote(str(lock).split("/", 3)[3]), "holder": holder})
    try:
        yield folder
    finally:
        done.set()
        renewer.join(RENEW_SECONDS)
        if not renewer.is_alive():  # else S3 is away, and the lease will expire
            with suppress(OSError, BotoCoreError, SessionRankError):
                s3.delete(folder / lock.name)


def _take(lock: Path, holder: str) -> None:
    first_seen = None
    while True:
        try:
            held = s3.call(lock, "head_object")
        except FileNotFoundError:
            if _write(lock, holder, IfNoneMatch="*"):
                return
            continue
        if held["Metadata"].get("holder") == holder:  # a write of ours whose reply was lost
            return
        if held["ETag"] != (first_seen := first_seen or held["ETag"]):
            raise BlockingIOError
        now = parsedate_to_datetime(held["ResponseMetadata"]["HTTPHeaders"]["date"])  # the store's clock, not ours
        if (now - held["LastModified"]).total_seconds() > EXPIRY_SECONDS and _write(lock, holder, IfMatch=held["ETag"]):
            return
        time.sleep(0.5)


def _write(lock: Path, holder: str, **condition: str) -> bool:
    try:
        s3.call(lock, "put_object", Body=uuid.uuid4().hex.encode(), Metadata={"holder": holder}, **condition)
    except OSError as error:
        if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") in _LOST_THE_RACE:
            return False
        raise
    return True
