"""A large sweep's units in two runs, paired a batch at a time, so that few results are in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from runs.comparison import results
from runs.core.comparison.points import Pair, Result
from runs.core.comparison.tolerances import Tolerances
from runs.core.sweeps.points import point_key
from runs.errors import NotFound
from runs.models import Run, Task

T = TypeVar("T")

BATCH = 500


def batched(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH)):
        yield batch


class Pairing(NamedTuple):
    """One task of two runs, of which one may lack it. It gives the pairs that `points.align` does."""

    name: str
    baseline: Task | None
    other: Task | None
    tolerances: Tolerances

    @property
    def size(self) -> int:
        return max((sum(task.counts.values()) for task in (self.baseline, self.other) if task), default=0)

    @property
    def is_large(self) -> bool:
        return self.size > BATCH

    def pairs(self) -> Iterator[Pair]:
        # Most runs have their points in one order, and while that holds no point needs to be looked up.
        start = 0
        while before := _batch_from(self.baseline, start):
            after = _batch_from(self.other, start)
            if list(map(_place, before)) != list(map(_place, after)):
                break
            yield from map(self._pair, before, after)
            start = before[-1].index + 1
        yield from self._looked_up(start)
        self._require_runs()

    def pair_of(self, index: int) -> Pair | None:
        """That of the baseline's unit, if it has one with this index."""
        if not (own := _units(self.baseline, [index]).get(index)):
            return None
        partner = _units(self.other, [index]).get(index)
        if not partner or partner.identity != own.identity:
            wanted = _digest(own.identity)
            found = next((at for digest, at in _digests(self.other, 0) if digest == wanted), None)
            partner = None if found is None else _units(self.other, [found]).get(found)
        return self._pair(own, partner)

    def _require_runs(self) -> None:
        """The units of a run that was deleted between two batches would read as points that it never had."""
        for task in (self.baseline, self.other):
            if task and not Run.objects.filter(id=task.run_id).exists():
                raise NotFound(f"Run {task.run_id} was deleted while it was being compared.")

    def _looked_up(self, start: int) -> Iterator[Pair]:
        unpaired = dict(_digests(self.other, start))
        while before := _batch_from(self.baseline, start):
            indexes = [unpaired.pop(_digest(result.identity), -1) for result in before]
            partners = _units(self.other, indexes)
            for result, index in zip(before, indexes, strict=True):
                yield self._pair(result, partners.get(index))
            start = before[-1].index + 1
        for indexes in batched(unpaired.values()):
            for result in _units(self.other, indexes).values():
                yield self._pair(None, result)

    def _pair(self, before: Result | None, after: Result | None) -> Pair:
        awaited = False
        if not (before and after):
            lacking = self.other if before else self.baseline
            awaited = bool(lacking and results.is_growing(lacking))
        return Pair(self.name, before, after, self.tolerances, awaited)


def _place(result: Result) -> tuple[int, tuple[str, int]]:
    return result.index, result.identity


def _batch_from(task: Task | None, start: int) -> list[Result]:
    return results.of_units(task, task.units.filter(index__gte=start)[:BATCH]) if task else []


def _units(task: Task | None, indexes: list[int]) -> dict[int, Result]:
    found = results.of_units(task, task.units.filter(index__in=indexes)) if task else []
    return {result.index: result for result in found}


def _digests(task: Task | None, start: int) -> Iterator[tuple[bytes, int]]:
    """Of each unit's point and replicate, with its index."""
    while task and (
        rows := list(task.units.filter(index__gte=start).values_list("index", "point", "replicate")[:BATCH])
    ):
        for index, point, replicate in rows:
            yield _digest((point_key(point), replicate)), index
        start = rows[-1][0] + 1


def _digest(identity: tuple[str, int]) -> bytes:
    return hashlib.blake2b(repr(identity).encode(), digest_size=15).digest()
