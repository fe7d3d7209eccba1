"""Setting CPUTime and MinRAM on the tasks of DIRAC's productions."""
