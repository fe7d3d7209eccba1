"""Benchmarks against peers; `python -m benchmarks` writes docs/performance.md."""
