"""The descheduler's ten strategies, as finders that propose pods to the one gate and the one count."""
