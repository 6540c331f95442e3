"""Where data, settings and caches live."""

import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """The `kernels` or `recipes` folder of an installed package or of a checkout."""
    installed = PACKAGE / "_data"
    return (installed if installed.is_dir() else PACKAGE.parent) / folder


def user_recipes() -> Path:
    return platformdirs.user_config_path("facemass") / "recipes"


def cache_folder() -> Path:
    moved = os.environ.get("FACEMASS_CACHE")
    return Path(moved).expanduser() if moved else platformdirs.user_cache_path("facemass")


def why_unwritable(folder: Path) -> str | None:
    """What stops a file from being written there. The folder need not exist, and is not made."""
    try:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        with tempfile.TemporaryFile(dir=existing) as file:
            file.write(b"room")
    except OSError as error:
        return error.strerror
    return None


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, even if this process is killed.

    A link stays a link, and the file keeps its mode.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
