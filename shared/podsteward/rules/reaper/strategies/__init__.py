"""The descheduler's ten strategies. Each proposes pods, and leaves protections and guards to the evictor."""
