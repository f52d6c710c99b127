"""Use cases on schedulers and rooms that several functions share."""
