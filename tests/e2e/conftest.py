from tests.stack import new_stack, stack  # noqa: F401
