"""Benchmarks against other schedulers. `python -m tests.benchmarks --help` lists them."""
