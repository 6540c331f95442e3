"""Families of recipes with guesses at their speed, shared by defaults and tuning."""
