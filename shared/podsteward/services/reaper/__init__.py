"""The reaper: its cycle, its executor, and the questions and commands that operators send it."""
