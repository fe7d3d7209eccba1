"""Derives the constants of the `history` method from public logs, leaving one log out."""
