"""The files that a job reads, known by their content."""

from collections.abc import Callable, Mapping, Sequence

from sessionrank import storage
from sessionrank.errors import SessionRankError

Files = Mapping[str, Sequence[storage.PathLike]]


class Inputs:
    def __init__(self, list_files: Callable[[], Files], versions: Mapping[str, str]) -> None:
        """`versions` are the fingerprints of inputs that have their own, as a model has."""
        self._list_files, self._files = list_files, list_files()
        self._stamps = _stamps(self._files)  # before the content is read, so that no change falls between the two
        self.fingerprints = {key: storage.fingerprint(files) for key, files in self._files.items()} | dict(versions)
        """By job key."""

    @property
    def files(self) -> list[storage.PathLike]:
        return [file for files in self._files.values() for file in files]

    @property
    def first_files(self) -> list[storage.PathLike]:
        return [files[0] for files in self._files.values()]

    def matches(self, key: str, held: str | None) -> bool:
        """Whether a run folder's record is of this input."""
        is_same = held == self.fingerprints.get(key)
        on_s3 = key in self._files and storage.is_remote(self._files[key][0])
        return is_same or (on_s3 and held == storage.fingerprint(self._files[key], by_etag=True))

    def require_unchanged(self) -> None:
        now = _stamps(self._list_files())
        if changed := [key for key, stamps in self._stamps.items() if now.get(key) != stamps]:
            raise SessionRankError(f"{changed[0]} changed while it was being read; run the same command again")


def _stamps(inputs: Files) -> dict[str, list[object]]:
    return {key: [storage.stamp(file) for file in files] for key, files in inputs.items()}
