"""The suites of `sonograde bench`. Each has `run(quick)`, which yields its measurements."""
