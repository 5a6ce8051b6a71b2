"""What the engine tests, the demo and the benchmarks share."""
