"""Whole commands: reading, start-up, compiling and the service."""
