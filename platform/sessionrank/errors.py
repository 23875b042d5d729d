"""The error that users can act on."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SessionRankError(Exception):
    """Bad input or a refused request. The message is one line that names the cause and, if it can, the fix."""


class StoreError(SessionRankError):
    """S3 stayed away, which says nothing about the job."""


def user_error(error: BaseException | None) -> SessionRankError | None:
    """The `SessionRankError`, or the failure of S3, behind the layers that Ray wraps around a worker's error."""
    while error is not None and type(error) not in (SessionRankError, StoreError):
        if type(error).__module__.startswith("botocore."):
            return StoreError(f"S3 failed: {error}. The same command again goes on from here")
        failures = getattr(error, "worker_failures", None) or {}
        error = getattr(error, "cause", None) or next(iter(failures.values()), None) or error.__cause__
    return error if isinstance(error, SessionRankError) else None


def first_fault(error: "ValidationError") -> str:
    """Where a request or a record is wrong, and how."""
    fault = error.errors()[0]
    place = ".".join(str(part)[:60] for part in fault["loc"])
    return f"{place}: {fault['msg']}".removeprefix(": ")
