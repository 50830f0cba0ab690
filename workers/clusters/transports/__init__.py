"""Ways to reach the login node. Each gives the command that starts a bash there."""
