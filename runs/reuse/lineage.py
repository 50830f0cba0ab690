"""Which runs stand on which. A run that another stands on can't be deleted."""

from collections.abc import Collection, Mapping

from django.db.models import Q

from runs.core.states import ACTIVE
from runs.errors import NotFound
from runs.models import Basis, Bisection, Run


def record(run: Run, kinds: Mapping[str, Collection[int]]) -> None:
    """`kinds` has the earlier runs that it names. Call this in the change that creates the run."""
    for kind, earlier_runs in kinds.items():
        for earlier in sorted(earlier_runs):
            if not Run.objects.filter(id=earlier).exists():
                raise NotFound(f"There is no run {earlier}.")
            Basis.objects.create(run=run, earlier=earlier, kind=kind, lasting=kind == Basis.FROM_RUN)


def note_makers(run_id: int, makers: Collection[int]) -> None:
    """These runs computed units that the run has taken. If a person chose that, their code must stay."""
    if not makers or not Basis.objects.filter(run=run_id, kind=Basis.REUSE).exists():
        return
    for maker in makers:
        if not Basis.objects.filter(run=run_id, earlier=maker, lasting=True).exists():
            Basis.objects.update_or_create(
                run_id=run_id, earlier=maker, kind=Basis.REUSE, defaults={"lasting": True}
            )


def standing_on(run_id: int) -> list[int]:
    bases = Basis.objects.filter(Q(lasting=True) | Q(run__state__in=ACTIVE), earlier=run_id)
    return sorted(set(bases.values_list("run", flat=True)))


def in_a_search() -> Q:
    """The runs that a bisection under way holds its trials against, and those trials."""
    active = Bisection.objects.filter(state__in=ACTIVE).order_by()
    ends = Q(id__in=active.values("baseline")) | Q(id__in=active.values("other"))
    return ends | Q(bisection__isnull=False, bisection__in=active.values("id"))
