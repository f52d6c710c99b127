"""Rules that judge one pod by its own state, such as its age or its restarts."""
