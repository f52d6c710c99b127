"""The decisions of both cycles, as pure functions: data in, decisions out, and no I/O."""
