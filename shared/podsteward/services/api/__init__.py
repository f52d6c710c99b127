"""The HTTP API, and the upkeep that shares its right to patch rooms."""
