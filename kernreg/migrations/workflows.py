"""The targets of the method `workflow`, which came with format 2 and are stored as they were."""
