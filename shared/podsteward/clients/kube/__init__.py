"""Requests to the Kubernetes API server, and decoding its replies."""
