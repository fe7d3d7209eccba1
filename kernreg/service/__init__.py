"""`kernreg serve`: a job model behind HTTP, which keeps learning."""
