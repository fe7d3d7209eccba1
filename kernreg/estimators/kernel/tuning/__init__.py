"""The search for weights and a bandwidth."""
