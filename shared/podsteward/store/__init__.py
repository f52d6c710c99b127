"""What the stack keeps in DynamoDB. `keys` has every key, and each entity has a repository."""
