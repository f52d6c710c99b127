"""The doctor checks, from inside each function, everything that the function depends on."""
