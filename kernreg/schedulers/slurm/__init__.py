"""Inside a live Slurm: the submit hook, what it is told, and the follower of the queue."""
