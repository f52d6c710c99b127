"""Game rooms: the health cycle, its executors' work, and the management of schedulers."""
