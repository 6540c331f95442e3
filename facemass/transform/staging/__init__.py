"""Steps that move tiles of elements through local or private memory."""
