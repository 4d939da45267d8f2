"""The package's management commands and their subcommands."""
