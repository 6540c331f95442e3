"""Recipes as data: reading them, choosing among them, and saving them."""
