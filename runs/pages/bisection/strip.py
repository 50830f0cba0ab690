"""A row of cells, one for each change, that shows which of them a trial took."""

from collections.abc import Collection, Iterator
from itertools import groupby

from django.utils.html import format_html
from django.utils.safestring import SafeString

# With more changes the gaps would be too thin to see, so neighbours are drawn as one bar.
MOST_CELLS = 100
CELL_WIDTH = 0.84


def strip(total: int, taken: Collection[int], suspects: Collection[int]) -> SafeString:
    return format_html(
        '<svg class="strip" viewBox="0 0 {total} 1" preserveAspectRatio="none" aria-hidden="true" '
        'style="--cells:{total}"><path d="{every}"/><path class="taken" d="{taken}"/>'
        '<path class="suspect" d="{suspects}"/></svg>',
        total=max(total, 1),
        every=_outline(range(total), total),
        taken=_outline(taken, total),
        suspects=_outline(set(taken).intersection(suspects), total),
    )


def _outline(positions: Collection[int], total: int) -> str:
    return "".join(f"M{start} 0h{width}v1h-{width}z" for start, width in _bars(sorted(positions), total))


def _bars(positions: list[int], total: int) -> Iterator[tuple[int, float]]:
    if total <= MOST_CELLS:
        yield from ((position, CELL_WIDTH) for position in positions)
        return
    for _, neighbours in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
        run = [position for _, position in neighbours]
        yield run[0], len(run)
