"""The tile index, with which a query skips most training rows."""
