"""Moving units' files to and from the cluster."""
