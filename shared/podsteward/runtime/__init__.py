"""What every function runs on: its settings, its clients, the clock, logs and metrics."""
