"""The files that define a deployment (template, handlers, RBAC), and ways to read them. Not in the layer."""
