"""What a command runs in: set-up steps, Python environments and containers."""
