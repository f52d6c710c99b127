"""One module for each family of commands. Each has `register(app)`, and imports heavy code only when it runs."""
