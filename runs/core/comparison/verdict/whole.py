"""The verdict, put together from its parts."""

from dataclasses import dataclass, field

from runs.core.comparison.evidence import Evidence
from runs.core.comparison.verdict import causes, effects, omissions


@dataclass
class Verdict:
    """Each part is made of whole sentences."""

    went_in: str
    moved: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join([self.went_in, *self.moved, *self.left_out])


def verdict_of(evidence: Evidence) -> Verdict:
    if not evidence.records:
        return Verdict(f"There is only run {evidence.baseline.id}, so nothing to compare it with.")
    return Verdict(
        went_in=causes.what_went_in(evidence),
        moved=[*effects.what_moved(evidence), *causes.unexplained(evidence)],
        left_out=list(omissions.what_was_left_out(evidence)),
    )
