"""Simulator, networks, training, evaluation and benchmarks. Nothing outside this package imports it at start-up."""
