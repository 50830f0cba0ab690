"""How far one field moved, gathered block by block. Every format's numbers pass through here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import Any

import numpy as np

from simweb_formats.findings import CLOSE, DIFFERENT, Field
from simweb_formats.tolerances import Allowance

Locate = Callable[[int], str]  # from a position in the block

# Few enough to stay in the processor's cache through all the steps.
_PIECE = 1 << 14
_SHOWN_CHARACTERS = 60
_NEAR_ZERO = 1e-3  # of a field's root mean square
_NEAR_ZERO_ALONE = 1e-6  # for a single value, which has nothing to be small beside


@dataclass
class _Worst:
    is_beyond: bool
    size: float
    locate: Locate
    position: int
    values: tuple[Any, Any]


class Meter:
    def __init__(self, name: str, allowance: Allowance) -> None:
        self.allowance = allowance
        self._field = Field(name)
        self._baseline_norm = 0.0
        self._difference_norm = 0.0
        # Of the values beyond the tolerance: the largest, and the most that one exceeds its `rtol` by.
        self._largest_moved = 0.0
        self._excess = 0.0
        self._worst: _Worst | None = None
        self._most_relative: tuple[Locate, int] | None = None

    def add(self, old: np.ndarray, new: np.ndarray, locate: Locate) -> int | None:
        """Flat blocks of numbers. Returns the position of the first that is beyond the tolerance."""
        common = _holding_both(old.dtype, new.dtype)
        first = None
        with np.errstate(all="ignore"):
            for start in range(0, old.size, _PIECE):
                piece = slice(start, start + _PIECE)
                found = self._add_piece(old[piece], new[piece], common, locate, start)
                if first is None:
                    first = found
        return first

    def add_same(self, count: int) -> None:
        """Values that are no numbers, and match."""
        self._field.count += count

    def add_unlike(self, old: Any, new: Any, locate: Locate, position: int, count: int = 1) -> None:
        """Values that are no numbers, and don't match; the first of them is given."""
        self._field.count += count
        self._field.moved += count
        self._largest_moved = math.inf
        self._note(_Worst(True, 0, locate, position, (old, new)))

    def field(self) -> Field:
        field = self._field
        if self._worst:
            field.status = DIFFERENT if field.moved else CLOSE
            field.place = self._worst.locate(self._worst.position)
            field.at_place = self._worst.size
            field.values = [_shown(value) for value in self._worst.values]
        if self._most_relative:
            locate, position = self._most_relative
            field.relative_place = locate(position)
        if self._difference_norm:
            is_defined = self._baseline_norm and math.isfinite(self._difference_norm)
            field.l2 = self._difference_norm / self._baseline_norm if is_defined else math.inf
        if field.moved and self.allowance.rtol and self._largest_moved < self._near_zero():
            field.atol_needed = _rounded_up(self._excess)
        return field

    def _near_zero(self) -> float:
        if self._field.count == 1:
            return _NEAR_ZERO_ALONE
        return _NEAR_ZERO * self._baseline_norm / math.sqrt(self._field.count)

    def _add_piece(
        self, stored_old: np.ndarray, stored_new: np.ndarray, common: np.dtype, locate: Locate, start: int
    ) -> int | None:
        field = self._field
        field.count += stored_old.size
        old = stored_old.astype(common, copy=False)
        new = stored_new.astype(common, copy=False)
        size = np.abs(old)
        gap = np.abs(new - old)
        all_finite = np.isfinite(gap.max())
        if not all_finite:
            odd = ~np.isfinite(gap)
            gap[odd] = np.where(_alike(old[odd], new[odd]), 0, np.inf)
            size[~np.isfinite(size)] = 0
        self._baseline_norm = math.hypot(self._baseline_norm, _norm(size))
        largest = int(gap.argmax())
        if not gap[largest]:
            return None
        self._difference_norm = math.hypot(self._difference_norm, _norm(gap))
        field.absolute = max(field.absolute, float(gap[largest]))

        relative = gap / size
        most = int(relative.argmax())
        if np.isnan(relative[most]):  # 0 / 0
            most = int(np.nanargmax(relative))
        if relative[most] > field.relative:
            field.relative = float(relative[most])
            self._most_relative = (locate, start + most)

        beyond = gap > self.allowance.atol + self.allowance.rtol * size
        if not all_finite:
            beyond |= np.isinf(gap)  # even where the allowance itself overflows
        moved = int(np.count_nonzero(beyond))
        field.moved += moved
        if moved and self.allowance.rtol:
            # The new value's size, at most. It is infinite where a NaN came or went.
            self._largest_moved = max(self._largest_moved, float((size + gap).max(where=beyond, initial=0)))
            excess = gap - self.allowance.rtol * size
            self._excess = max(self._excess, float(excess.max(where=beyond, initial=0)))
        if moved and not beyond[largest]:
            largest = int(np.where(beyond, gap, 0).argmax())
        values = (stored_old[largest], stored_new[largest])
        self._note(_Worst(moved > 0, float(gap[largest]), locate, start + largest, values))
        return start + int(beyond.argmax()) if moved else None

    def _note(self, found: _Worst) -> None:
        if not self._worst or (found.is_beyond, found.size) > (self._worst.is_beyond, self._worst.size):
            self._worst = found


def _holding_both(old: np.dtype, new: np.dtype) -> np.dtype:
    """As doubles, 64-bit integers would lose the digits in which they differ."""
    is_long = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in (old, new))
    return np.result_type(old, new, np.longdouble if is_long else np.float64)


def _alike(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if old.dtype.kind == "c":
        return _alike(old.real, new.real) & _alike(old.imag, new.imag)
    return (old == new) | (np.isnan(old) & np.isnan(new))


def _norm(sizes: np.ndarray) -> float:
    squares = float(np.dot(sizes, sizes))
    if 1e-280 < squares < math.inf:
        return math.sqrt(squares)
    largest = float(sizes.max())  # the squares overflow or underflow
    if largest in (0, math.inf):
        return largest
    return largest * float(np.linalg.norm(sizes / largest))


def _rounded_up(number: float) -> float:
    """To one digit, with room for the rounding of the sum in which it will be used."""
    return float(Context(prec=1, rounding=ROUND_UP).create_decimal(number * 1.001))


def _shown(value: Any) -> str:
    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        return str(value).removesuffix(".0")
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = str(value).encode(errors="backslashreplace").decode()
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return f'"{text}"'
