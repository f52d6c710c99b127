"""What an operator does to a deployed stack: apply documents, and ask for its status, history and health."""
