"""Use cases: the cycles, the executors, and what the API and the command line ask for."""
