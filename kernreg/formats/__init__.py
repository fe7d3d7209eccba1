"""One module for each format read or written."""
