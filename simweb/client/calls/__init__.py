"""Python functions as runs. They travel by cloudpickle, in files that the server never opens."""
