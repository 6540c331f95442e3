"""The multipliers: literals, register tiles and tensor cores."""
