"""`units/I/arrays/`: the arrays in an output, and one of them as a curve or a slice."""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import route
from runs.api.units import UnitView
from runs.comparison import arrays, options, shapes
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.core.wording import quoted
from runs.queries import lookup


class Arrays(UnitView):
    @route(
        "get_arrays",
        "An output's arrays or columns; with `array`, its values, beside those of a baseline",
        {200: shapes.Arrays},
        query={
            "path": str,
            "array": str,
            "at": str,
            "near": str,
            "baseline": str,
            "most": int,
            "attempt": int,
        },
    )
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        asked = request.query_params
        unit, attempt = self.find(run, task, index)
        if not (path := asked.get("path", "")):
            raise Invalid("Say which output to read: path=field.h5.")
        entries = [arrays.entry_of(attempt, path, f"Unit {index} of {task}")]
        if (number := options.run_number(asked, "baseline")) is not None:
            other = arrays.counterpart(unit, lookup.run(number))
            entries.insert(0, arrays.entry_of(other, path, f"At this point of {task}, run {number}"))
        most = min(self.number("most", low=1) or arrays.MOST_POINTS, arrays.MOST_POINTS)
        near = _index(asked.get("near", ""))
        return Response(arrays.view(entries, asked.get("array", ""), asked.get("at", ""), near, most))


def _index(text: str) -> list[int]:
    index = []
    for word in filter(None, text.split(",")):
        if (number := whole(word)) is None:
            raise Invalid(f"near must be an index such as 3,0,12, not {quoted(text)}")
        index.append(number)
    return index
