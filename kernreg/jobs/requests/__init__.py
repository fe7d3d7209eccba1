"""From a forecast to what a scheduler is asked for: the policy, and who is killed by it."""
