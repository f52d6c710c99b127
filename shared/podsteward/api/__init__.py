"""The HTTP routes of rooms, matchmakers and operators."""
