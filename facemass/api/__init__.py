"""What solvers call. The public names are those that `facemass` itself exports."""
