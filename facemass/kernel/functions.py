"""The functions that a kernel may call, and the names that OpenCL C keeps for itself."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_AS_IN_NUMPY = (
    "abs", "fabs", "sqrt", "exp", "log", "log10", "floor", "ceil", "sin", "cos", "tan",
    "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip

# By loopy's names. NumPy's fmax would hide a NaN, and with it that the data is unfit.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    "fmax": np.maximum,
    "fmin": np.minimum,
    "erf": np.vectorize(math.erf, [float]),
    "erfc": np.vectorize(math.erfc, [float]),
}
ALIASES = {"maximum": "fmax", "minimum": "fmin"} | {
    getattr(np, name).__name__: name for name in _AS_IN_NUMPY
}
CONSTANTS = {"pi": math.pi, "M_PI": math.pi}

RESERVED_WORDS = frozenset({
    *FUNCTIONS, "max", "min", "pow", "barrier", "gid", "lid",
    "auto", "bool", "break", "case", "char", "const", "constant", "continue", "default", "do",
    "double", "enum", "extern", "false", "float", "for", "generic", "global", "goto", "half",
    "inline", "int", "kernel", "local", "long", "pipe", "private", "register", "restrict", "return",
    "short", "signed", "sizeof", "static", "struct", "switch", "true", "typedef", "uchar", "uint",
    "ulong", "union", "unsigned", "ushort", "void", "volatile", "while",
})  # fmt: skip
