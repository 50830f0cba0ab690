"""What differs between runs: their values, sweeps, code and files."""
