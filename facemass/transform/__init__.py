"""How it is computed: steps that map a loopy program to a loopy program, and their replay."""
