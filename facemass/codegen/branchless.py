"""Division without a branch, rounded as IEEE's.

NVIDIA's own jumps to a routine for extreme values. That keeps the compiler from overlapping it
with loads and other divisions, and from sharing one divisor's reciprocal. Here a power of two first
takes the divisor away from the ends of the range. The rough result is then corrected by its
remainder, unless it is zero, infinite or NaN. Near the ends, a quotient's last bit may differ.
"""

SOURCES = {
    "facemass_divide64": """
inline double facemass_divide64(double a, double d)
{
#ifdef __NV_CL_C_VERSION
  const int exponent = (as_ulong(d) >> 34) & 0x1ff00000;
  const double scale = as_double((ulong) (0x4fe00000 - exponent) << 32);
  double seed;
  a *= scale, d *= scale;
  __asm__("rcp.approx.ftz.f64 %0, %1;" : "=d"(seed) : "d"(d));
  const double error = fma(-d, seed, 1.0), refined = fma(seed, fma(error, error, error), seed);
  const double r = isnan(as_float((uint) (as_ulong(refined) >> 32))) ? seed : refined;
  const double rough = a * r, q = fma(fma(-d, rough, a), r, rough);
  return fabs(as_float((uint) (as_ulong(q) >> 32))) > 0 ? q : rough;
#else
  return a / d;
#endif
}""",
    "facemass_divide32": """
inline float facemass_divide32(float a, float d)
{
#ifdef __NV_CL_C_VERSION
  const float scale = as_float(0x4f000000 - (as_uint(d) >> 2 & 0x1f800000));
  float seed;
  a *= scale, d *= scale;
  __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(seed) : "f"(d));
  const float refined = fma(seed, fma(-d, seed, 1.0f), seed), r = isnan(refined) ? seed : refined;
  const float rough = a * r, q = fma(fma(-d, rough, a), r, rough);
  return fabs(q) > 0 ? q : rough;
#else
  return a / d;
#endif
}""",
}
