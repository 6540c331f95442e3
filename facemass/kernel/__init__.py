"""What is computed: kernel files, their matrices, and their NumPy reference."""
