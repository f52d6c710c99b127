"""Maestro's scheduler document."""
