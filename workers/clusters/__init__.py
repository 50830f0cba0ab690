"""A batch cluster, or a plain SSH machine, as a host. Nothing is installed there: see `scripts/`."""
