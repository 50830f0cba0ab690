from tests.stack import new_stack  # noqa: F401
