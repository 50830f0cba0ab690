"""Finding which of the changes between two runs moved a result."""
