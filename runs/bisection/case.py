"""One bisection's stored facts, loaded to work with."""

from functools import cached_property, partial

from runs import submit
from runs.bisection import ingredients, probes, readings
from runs.bodies import Rerun, Submission
from runs.core.bisection.changes import Change
from runs.core.bisection.judging import Judge
from runs.core.bisection.mixing import Mixer
from runs.core.bisection.plan import Plan
from runs.models import Bisection, Identity
from runs.queries import lookup
from runs.store import blobs


class Case:
    """Raises NotFound if one of its two runs has been deleted."""

    def __init__(self, bisection: Bisection) -> None:
        self.id = bisection.id
        self.plan = Plan.model_validate(bisection.plan)
        self.changes = [Change.from_json(change) for change in bisection.changes]
        self.a = lookup.run(bisection.baseline)
        self.b = lookup.run(bisection.other)

    @cached_property
    def mixer(self) -> Mixer:
        return Mixer(ingredients.of(self.a), ingredients.of(self.b), self.changes, blobs.read)

    @cached_property
    def judge(self) -> Judge:
        plan = self.plan
        tolerances = probes.counting(readings.tolerances_of(self.b, plan.rtol, plan.atol), plan.keys)
        before = readings.of_run(self.a, plan)
        after = readings.of_run(self.b, plan)
        return Judge(plan.probes, before, after, tolerances, partial(readings.compare_files, tolerances))

    def submission(self, positions: list[int], by: Identity) -> Submission:
        """Of the first run with these changes. It is in the second run's project, if `by` may use that."""
        try:
            mixed = ingredients.as_submission(self.mixer.mix(positions), self.mixer.made)
        finally:
            self.mixer.made.clear()
        mixed.project = submit.resubmission(self.b.id, Rerun(), by).project
        mixed.previous_round = self.b.previous_round
        return mixed
