"""Calls to AWS, in a module for each service."""
