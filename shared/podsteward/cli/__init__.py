"""The `podsteward` command."""
