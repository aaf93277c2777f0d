"""One module for each subcommand. Each has a `run` that returns the exit status."""
