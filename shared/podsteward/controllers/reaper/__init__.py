"""The reaper function: its cycle, and the events that operators send it."""
