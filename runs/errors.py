"""How a use case says no. Bad input is `runs.core.problems.Invalid`."""


class Refusal(Exception):
    status = 400


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    status = 503


class DiskFull(Refusal):
    status = 507

    def __init__(self) -> None:
        super().__init__("The server's disk is full. Free some space (see `simweb cleanup`), then try again.")
