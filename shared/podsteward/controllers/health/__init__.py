"""The health controller function: its cycle, and the events that operators send it."""
