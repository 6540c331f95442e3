"""Steps that multiply by a quarter of a tetrahedron's matrix."""
