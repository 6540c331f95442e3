"""Where data, settings and caches live."""

import os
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


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
