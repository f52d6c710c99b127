"""The only code in the layer that makes a request: to Kubernetes, AWS, webhooks, Prometheus and forwarders."""
