"""Checks, as facemass is imported, for faults that would surface deep inside its libraries."""

import atexit
import os
import shutil
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from facemass.paths import cache_folder, why_unwritable


def check_loopy() -> None:
    """Its git main still calls itself 2025.2, and importing it would spoil a warm start."""
    spec = find_spec("loopy")
    if spec and spec.origin:
        kernel = Path(spec.origin).parent / "kernel" / "__init__.py"
        if b"namedisl" in kernel.read_bytes():
            raise ImportError(
                f"facemass needs loopy's release 2025.2, and {kernel.parent.parent} is a later "
                "commit from git, built on namedisl. Run: pip uninstall -y loopy && "
                'pip install "loopy==2025.2" "islpy<2026" "pymbolic<2026"'
            )


def replace_unusable_cache() -> None:
    """PyOpenCL and loopy cannot even be imported without a cache folder, nor PoCL started."""
    for library in ("pytools", "pocl"):
        folder = platformdirs.user_cache_path(library)
        if cause := why_unwritable(folder):
            os.environ["FACEMASS_CACHE"] = str(cache_folder())  # It may still be readable.
            os.environ["XDG_CACHE_HOME"] = temporary = tempfile.mkdtemp(prefix="facemass-")
            atexit.register(shutil.rmtree, temporary, ignore_errors=True)
            warnings.warn(
                f"cannot write to the cache folder {folder} ({cause}), so this run has a temporary "
                "one. Set XDG_CACHE_HOME to a writable folder to keep compiled kernels",
                stacklevel=1,
            )
            return


check_loopy()
replace_unusable_cache()
