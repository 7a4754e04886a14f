"""Runs the real service against simulated peers, for the demo, the benchmarks, the soak and the tests."""
