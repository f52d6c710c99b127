"""The functions that SQS invokes to carry out an operation."""
