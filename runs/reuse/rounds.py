"""A run as a round: where its loop starts, and which rounds come before and after it."""

from collections.abc import Iterator

from runs.core.notes import Note
from runs.core.problems import Invalid
from runs.core.spec import Workflow
from runs.core.wording import counted
from runs.models import Run
from runs.results import inputs
from runs.reuse import requests

LONGEST_GROUP = 200


def round_before(named: int | None, reuse: int | str | None) -> Run | None:
    """The run that a submission goes on from. One that reuses a round takes that round's place."""
    if named is None and reuse is not None:
        named = requests.earlier_run(reuse, "--reuse").previous_round
    if named is None:
        return None
    before = requests.earlier_run(named, "previous_round")
    is_being_judged = before.round_state == Run.DUE and before.is_active
    if not (before.round_state == Run.FOLLOWED or is_being_judged):  # any other may be retried, and change
        raise Invalid(f"previous_round: run {before.id} is not a round that another has followed")
    return before


def number_after(before: Run | None) -> int:
    if before is None or before.round is None:
        return 0
    return before.round + 1


def place(run: Run, parsed: Workflow, before: Run | None) -> None:
    """Make the new run a round, if its workflow has `repeat`."""
    if not parsed.repeat:
        return
    run.repeat = parsed.repeat.model_dump()
    run.round = number_after(before)
    if not before:
        return
    run.previous_round = before.id
    for name in _read_from_round_before(parsed):
        source = inputs.task_named(before.id, name)
        if not source or source.spec.work.keep == "host":
            raise Invalid(
                f"previous.{name} can't be had: the round before, run {before.id}, stored no task {name}. "
                "Start the loop from round 0"
            )


def _read_from_round_before(parsed: Workflow) -> list[str]:
    return sorted({given.task for spec in parsed.tasks for given in spec.previous.values()})


def gap_notes(run: Run, parsed: Workflow) -> Iterator[Note]:
    """A program would take an empty input for round 0's and start afresh, and nobody would know."""
    if not run.previous_round:
        return
    for name in _read_from_round_before(parsed):
        source = inputs.task_named(run.previous_round, name)
        assert source
        where = f"in run {run.previous_round}"
        if not source.succeeded:
            yield Note("previous_partial", f"previous.{name} is empty, as {name} gave no result {where}")
        elif lacking := (source.total or 0) - source.succeeded:
            message = f"previous.{name} lacks {counted(lacking, 'unit')} that gave no result {where}"
            yield Note("previous_partial", message)


def late_start_notes(run: Run) -> Iterator[Note]:
    if run.previous_round:
        message = (
            f"This is round {run.round}, which goes on from run {run.previous_round} as it is. "
            "To start from round 0, submit the workflow without --reuse, or rerun that round"
        )
        yield Note("later_round", message)


def start_loop(run: Run) -> None:
    """Call this in the change that creates the run, once it has its id."""
    run.loop = run.id
    run.group = run.group or own_group(run)


def own_group(run: Run) -> str:
    """For a loop that was given none."""
    suffix = f"-loop-{run.loop}"
    return run.name[: LONGEST_GROUP - len(suffix)] + suffix


def latest(run: Run) -> Run:
    """The round at which its loop stands. For a run that is in no loop, itself."""
    if run.round_state != Run.FOLLOWED:
        return run
    return Run.objects.filter(loop=run.loop).order_by("-round").first() or run


def history(run: Run) -> list[Run]:
    """Every round of its loop from round 0, with those of the loops that it branched from."""
    rounds = Run.objects.defer("text", "sources", "submission_notes").order_by("round")
    found = list(rounds.filter(loop=run.loop)) if run.loop else [run]
    while found and (before := rounds.filter(id=found[0].previous_round or 0).first()):
        found[:0] = rounds.filter(loop=before.loop, round__lte=before.round)
    return found
