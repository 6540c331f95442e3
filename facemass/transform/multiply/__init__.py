"""Steps that make a staged kernel's matrix products fast."""
