"""From a problem and steps to a verified kernel, and its launch."""
