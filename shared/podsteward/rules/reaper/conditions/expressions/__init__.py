"""`rules.when`: CEL expressions. Nothing here is imported until a policy has one."""
