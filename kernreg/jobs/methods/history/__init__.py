"""The `history` method, for batch logs."""
