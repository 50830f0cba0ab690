"""How a use case says no. Bad input is `runs.core.problems.Invalid`."""


class Refusal(Exception):
    status = 400


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Damaged(Refusal):
    """A stored file is not what was stored. The status is below 500, as trying again won't help."""

    status = 410

    def __init__(self, what: str, fault: str = "damaged") -> None:
        super().__init__(f"The server's copy of {what} is {fault}; see `simweb admin verify`.")
        self.fault = fault


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    status = 503


class DiskFull(Refusal):
    status = 507

    def __init__(self) -> None:
        super().__init__("The server's disk is full. Free some space (see `simweb cleanup`), then try again.")
