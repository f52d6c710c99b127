"""`kind: ReaperPolicy`."""
