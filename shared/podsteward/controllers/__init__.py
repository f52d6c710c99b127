"""The scheduled functions. Each cycle reads, decides and enqueues."""
