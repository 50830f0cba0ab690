"""The order of precedence among priorities. docs/priorities.md tells it to users."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    """Everything that bears on a submitter's priority. None means that it isn't set."""

    role: int  # the fleet's figure for an owner, a person or an agent
    identity: int | None = None
    person: int | None = None  # for an agent, its person's override
    project: int | None = None


def entitled(standing: Standing) -> int:
    if standing.identity is not None:
        return standing.identity
    priority = standing.role
    if standing.project is not None:
        priority = standing.project
    if standing.person is not None:
        priority = min(priority, standing.person)
    return priority


def effective(standing: Standing, *, requested: int | None = None, moved: int | None = None) -> int:
    """`requested` is the submitter's wish, which can only lower it; `moved` is an admin's word on the run."""
    if moved is not None:
        return moved
    if requested is None:
        return entitled(standing)
    return min(requested, entitled(standing))
