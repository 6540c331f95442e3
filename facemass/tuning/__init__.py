"""The search for a device's best recipes."""
