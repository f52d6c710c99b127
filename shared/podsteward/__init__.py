"""Serverless pod upkeep for Amazon EKS."""
