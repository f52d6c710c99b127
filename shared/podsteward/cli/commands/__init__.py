"""One module for each family of commands. `cli.main` imports only the one whose command is run."""
