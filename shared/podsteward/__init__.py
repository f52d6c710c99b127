"""Serverless pod upkeep for Amazon EKS."""

__version__ = "0.5.0"  # template.yaml has it too, as the output Version
