"""The pointwise work that eager arrays have and pytato's lack."""

from functools import partial
from typing import Any

import pytato as pt
from arraycontext import rec_map_container
from arraycontext.impl.pytato.fake_numpy import PytatoFakeNumpyNamespace
from pytato.cmath import _apply_elem_wise_func

# grudge's upwind advection writes `speed > 0`.
pt.Array.__lt__, pt.Array.__le__ = pt.less, pt.less_equal
pt.Array.__gt__, pt.Array.__ge__ = pt.greater, pt.greater_equal

_FUNCTIONS = {"fabs", "floor", "ceil"}


class Namespace(PytatoFakeNumpyNamespace):
    """The parent makes a loopy program of each of these functions, which could not be fused."""

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTIONS:
            return super().__getattr__(name)
        return partial(rec_map_container, lambda leaf: _apply_elem_wise_func((leaf,), name))
