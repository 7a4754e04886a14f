"""The commands, and what they are built from: the service, training, reports, simulator and benchmarks."""
