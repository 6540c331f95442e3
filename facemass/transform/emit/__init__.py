"""What steps write loopy statements with."""
