"""The state of a machine, recorded runs, and the placement of tasks."""
