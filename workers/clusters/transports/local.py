"""The worker is on the login node."""


def command() -> list[str]:
    return ["bash", "-s"]
