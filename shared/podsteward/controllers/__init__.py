"""The two cycles, which read, decide and enqueue; and room upkeep, the notifier and the forwarder."""
