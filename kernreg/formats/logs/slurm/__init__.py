"""Slurm's records of jobs: sacct's and squeue's, as text or JSON."""
