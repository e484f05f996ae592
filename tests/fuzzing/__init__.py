"""Random programs, run every way that froog can run them. From tests/: `python -m fuzzing --help`."""
