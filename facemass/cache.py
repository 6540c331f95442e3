"""A disk cache that is never needed: an entry that cannot be read or written is computed again."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from facemass.paths import PACKAGE, cache_folder, write_atomically

T = TypeVar("T")

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LIBRARIES = ("loopy", "islpy", "pymbolic", "pyopencl", "modepy")

library_version = cache(version)


def digest(*parts: object) -> str:
    """A name for plain data, the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def toolchain() -> str:
    """Changes with any line of facemass or loopy, and with the libraries that generate code."""
    # Commits of loopy's main have its last release's number. Importing it would take too long.
    loopy = find_spec("loopy")
    folders = [PACKAGE, *map(Path, (loopy and loopy.submodule_search_locations) or ())]
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    sources += [path.read_bytes() for path in PACKAGE.glob("search/*.json")]
    return digest(hashlib.sha256(b"".join(sources)).digest(), *map(library_version, _LIBRARIES))


def path_for(kind: str, key: object) -> Path:
    return cache_folder() / kind / digest(toolchain(), key)


def lock_for(kind: str, key: object) -> FileLock:
    """Keeps processes from doing the same work at once. It may raise OSError."""
    return FileLock(path_for(kind, key).with_suffix(".lock"))


@contextmanager
def alone(kind: str, key: object) -> Iterator[None]:
    """Holds that lock, if the cache can have one."""
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(lock_for(kind, key))
        yield


def remember(kind: str, key: object, compute: Callable[[], T]) -> T:
    """The stored result for `key`, or else that of `compute()`, which is then stored."""
    path = path_for(kind, key)
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            return pickle.loads(payload)

    value = compute()
    payload = pickle.dumps(value)
    with suppress(OSError):
        write_atomically(path, hashlib.sha256(payload).digest() + payload)
    return value
