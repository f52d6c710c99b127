"""Serverless pod upkeep for Amazon EKS."""

__version__ = "0.4.0"  # template.yaml has it too, as the output Version
