"""Random, Latin hypercube and Sobol samples.

Any row can be worked out alone, and is the same on every platform and Python version: nothing here
uses the `random` module or the C library's logarithm.
"""

import hashlib
from decimal import Context, Decimal

from runs.core.spec import Range, Sample
from runs.core.sweeps import sobol

_MASK = 2**64 - 1
_EXACT = Context(prec=20)


class Sampler:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._ranges = list(sample.ranges.values())
        self._keys = [
            int.from_bytes(hashlib.sha256(f"{sample.seed}:{name}".encode()).digest()[:8])
            for name in sample.ranges
        ]
        self._logs = {
            span: _EXACT.ln(_EXACT.divide(Decimal(span.high), Decimal(span.low)))
            for span in self._ranges
            if span.scale == "log"
        }
        # A range with far more floats than pairs of rows won't give one twice.
        self.may_repeat = not any(
            span.scale != "integer" and span.high - span.low > 1e-3 * abs(span.high) for span in self._ranges
        )

    def row(self, index: int) -> list[str]:
        return [self._scaled(self._fraction(axis, index), span) for axis, span in enumerate(self._ranges)]

    def _fraction(self, axis: int, index: int) -> float:
        key = self._keys[axis]
        if self._sample.method == "sobol":
            # A digital shift: it depends on the seed, and keeps the sequence's balance.
            return (((sobol.coordinate(axis, index) << (64 - sobol.BITS)) ^ key) >> 11) / 2**53
        fraction = (_mix(key, index) >> 11) / 2**53
        if self._sample.method == "lhs":
            return (_shuffled(index, self._sample.n, key) + fraction) / self._sample.n
        return fraction

    def _scaled(self, fraction: float, span: Range) -> str:
        if span.scale == "integer":
            low, high = int(span.low), int(span.high)
            return str(min(high, low + int(fraction * (high - low + 1))))
        if span.scale == "log":
            factor = _EXACT.exp(_EXACT.multiply(Decimal(fraction), self._logs[span]))
            value = float(_EXACT.multiply(Decimal(span.low), factor))
        else:
            value = span.low * (1 - fraction) + span.high * fraction
        return repr(float(min(span.high, max(span.low, value))))


def _mix(key: int, counter: int) -> int:
    """The output of SplitMix64, seeded with `key`, after `counter` steps."""
    value = (key + (counter + 1) * 0x9E3779B97F4A7C15) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


def _shuffled(index: int, size: int, key: int) -> int:
    """A permutation of range(size): a Feistel network, applied until it lands inside."""
    half = max(2, (size.bit_length() + 1) // 2)
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for turn in range(1, 7):
            left, right = right, left ^ (_mix(key, turn << 40 | right) & mask)
        if (index := left << half | right) < size:
            return index
