"""A whole stack on one machine: a real Kubernetes control plane, moto for AWS, and the shipped handlers."""
