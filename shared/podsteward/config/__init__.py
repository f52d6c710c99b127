"""What users write (environment variables and documents), turned into typed settings."""
