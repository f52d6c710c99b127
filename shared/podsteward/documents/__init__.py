"""What users write, turned into typed settings. `kinds` lists the kinds of document."""
