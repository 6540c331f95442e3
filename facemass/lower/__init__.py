"""Writes the loopy program that follows from a schedule."""
