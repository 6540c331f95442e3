"""The arithmetic of tensor cores in plain OpenCL C, for `codegen/emulation.py`."""

from collections.abc import Callable
from functools import partial

from facemass.dialect import Dialect

POSTED_A, POSTED_NUMBERS = 4, 6  # A lane posts its numbers of A, and then those of B.

_POST = """
#define facemass_post(a0, a1, a2, a3, b0, b1, to) \\
  ((to)[0] = a0, (to)[1] = a1, (to)[2] = a2, (to)[3] = a3, (to)[4] = b0, (to)[5] = b1)
"""

_BF16_PAIR = """
inline uint facemass_nearest_bf16(float x)
{
  return x == x ? (as_uint(x) + 0x7fffu + (as_uint(x) >> 16 & 1)) >> 16 : 0x7fffu;
}
inline float facemass_emulated_bf16_pair(float first, float second)
{
  return as_float(facemass_nearest_bf16(first) << 16 | facemass_nearest_bf16(second));
}
"""

# The product of the words a and b, from the bits that the instruction looks at.
_PRODUCTS = {
    "f64": "a * b",
    "tf32": "as_float(as_uint(a) & 0xffffe000u) * as_float(as_uint(b) & 0xffffe000u)",
    "bf16": "as_float(as_uint(a) & 0xffff0000u) * as_float(as_uint(b) & 0xffff0000u)"
    " + as_float(as_uint(a) << 16) * as_float(as_uint(b) << 16)",
}


def _mma(word: str, dialect: Dialect) -> str:
    real, name = "double" if word == "f64" else "float", f"facemass_emulated_{word}"
    sums = (f"c.s{n} + {name}_sum(posts, lane, {n // 2}, {n % 2})" for n in range(4))
    return f"""
inline {real} {name}_sum(const {real} *posts, int lane, int m, int n)
{{
  {real} sum = 0;
  for (int k = 0; k < 8; ++k) {{
    {real} a = posts[{POSTED_NUMBERS} * (lane / 4 * 4 + k % 4) + k / 4 * 2 + m];
    {real} b = posts[{POSTED_NUMBERS} * (lane % 4 * 8 + n * 4 + k % 4) + {POSTED_A} + k / 4];
    sum += {_PRODUCTS[word]};
  }}
  return sum;
}}
inline {real}4 {name}_at({real}4 c, const {real} *posts, int lane)
{{
  return {dialect.vector(f"{real}4", sums)};
}}
#define {name}(c, first, lane) {name}_at(c, &(first), lane)
"""


SOURCES: dict[str, str | Callable[[Dialect], str]] = {
    "facemass_post": _POST,
    "facemass_emulated_bf16_pair": _BF16_PAIR,
    **{f"facemass_emulated_{word}": partial(_mma, word) for word in _PRODUCTS},
}
STORES = frozenset(["facemass_post"])
