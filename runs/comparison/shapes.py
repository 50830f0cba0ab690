"""The comparison's replies, for the OpenAPI schema."""

from typing import Any, Literal

from runs.queries.shapes import Shape

Number = int | float | str  # text for one that isn't finite


class Delta(Shape):
    absolute: Number
    relative: Number | None


class SweepCounts(Shape):
    run: int
    task: str
    counts: dict[str, int]


class Check(Shape):
    result: Literal["passed", "failed", "cannot_tell"]
    reasons: list[str]
    outputs: bool


NoiseVerdict = Literal["changed", "consistent", "too_few"]


class Shift(Delta):
    margin: Number


class PointShift(Shape):
    point: dict[str, str]
    shift: Shift


class NoisyKey(Shape):
    run: int
    key: str
    verdict: NoiseVerdict
    p: float | None
    points: int
    replicates: int
    paired: bool
    shift: Shift | None
    pattern: Literal["everywhere", "on_average", "at_points", "scatter"] | None
    moved: list[PointShift]
    scatter_ratio: Number | None
    detectable: Delta | None


class Noise(Shape):
    verdict: NoiseVerdict
    alpha: float
    replicates_needed: int | None
    keys: list[NoisyKey]
    unjudged: list[str]


class Comparison(Shape):
    columns: list[str]
    rows: list[dict[str, Any]]
    kinds: list[dict[str, str]]
    statuses: list[dict[str, str]]
    deltas: list[dict[str, Delta]]
    labels: list[str]
    states: list[str]
    baseline: int
    sections: dict[str, list[str]]
    verdict: str
    left_out: list[str]
    pending: int
    check: Check | None
    noise: Noise | None
    aliases: list[str | None]
    agree: bool | None
    sweeps: list[SweepCounts] | None


class ComparedValue(Shape):
    key: str
    status: str
    values: list[Any]
    kinds: list[str]
    delta: Delta | None


class ComparedColumn(Shape):
    name: str
    status: str
    moved: int
    first_row: int | None
    absolute: Number
    relative: Number
    count: int
    l2: Number
    place: str
    index: list[int]
    values: list[str]
    at_place: Number
    relative_place: str
    atol_needed: Number
    change: str
    checked: bool


class ComparedOutput(Shape):
    path: str
    status: str
    detail: str
    basis: Literal["compared", "hash", "unreadable", "pending"]
    sha256: list[str | None]
    columns: list[ComparedColumn] = []
    patch: str | None = None


class ComparedLog(Shape):
    status: str
    patch: str | None
    complete: bool


class ComparedUnit(Shape):
    task: str
    point: dict[str, str]
    replicate: int
    indexes: list[int | None]
    states: list[str | None]
    troubles: list[str | None]
    status: str
    values: list[ComparedValue]
    outputs: list[ComparedOutput]
    log: ComparedLog | None = None


class UnitComparison(Shape):
    runs: list[int]
    agree: bool
    counts: dict[str, dict[str, int]]
    units: list[ComparedUnit]
    unlisted: int = 0


class ChangedFile(Shape):
    path: str
    status: str
    old_path: str | None
    old_mode: str | None
    mode: str | None
    binary: bool | None
    lines_added: int | None
    lines_removed: int | None


class ChangedFact(Shape):
    key: str
    values: list[str | None]
    tasks: list[str]


class Diff(Shape):
    runs: list[int]
    files: list[ChangedFile]
    patch: str
    complete: bool
    workflow: str
    environment: list[ChangedFact]
    environment_unchecked: list[str]


class ListedArray(Shape):
    name: str
    shape: list[int]
    type: str
    axes: list[str]
    value: str | None
    drawable: bool


class ArrayView(Shape):
    array: str
    kind: Literal["curve", "slice", "map"]
    at: str
    shape: list[int]
    axes: list[str]
    x: list[Number]
    y: list[Number]
    values: list[list[Any]]
    difference: list[Any] | None
    thinned: bool
    modulus: bool


class Arrays(Shape):
    count: int
    arrays: list[ListedArray]
    view: ArrayView | None
