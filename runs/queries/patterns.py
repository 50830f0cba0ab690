"""Regular expressions that find text and numbers in stored JSON, alike on SQLite and PostgreSQL."""

import json
import re
from decimal import Decimal

from runs.core.sweeps.points import as_number

_STRING = r'"(?:[^"\\]|\\.)*"'
_IN_A_STRING = r'"(?:[^"\\]|\\.)*'
_IN_A_SWEEP = rf'"(?:grid|zip)":\{{(?:{_STRING}|[^"}}])*'
# A number is found with up to this many digits before or after the point of its mantissa.
_SHIFTS = 6
_LONGEST_NUMBER = 40


def _either(spellings: set[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(spellings)))})"


def _in_json(text: str) -> set[str]:
    return {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


def any_case(word: str) -> str:
    """As it is, or escaped in JSON. SQLite itself knows the cases only of ASCII letters."""
    pattern = ""
    for letter in word:
        cases = {letter, letter.lower(), letter.upper()}
        pattern += _either(cases.union(*map(_in_json, cases)))
    return pattern


def _decimal(number: Decimal) -> str:
    whole, _, fraction = f"{number:f}".partition(".")
    start = "0*" + whole.lstrip("0")
    fraction = fraction.rstrip("0")
    return rf"{start}\.{fraction}0*" if fraction else rf"{start}(?:\.0*)?"


def _number(text: str) -> str:
    """Any way to write it: 0.01, .010, 1e-2, 10E-03."""
    number = Decimal(text)
    if not number:
        return r"[-+]?(?:0+\.?0*|\.0+)(?:[eE][-+]?[0-9]+)?"
    size = number.copy_abs()
    _, digits, exponent = size.as_tuple()
    assert isinstance(exponent, int)
    spellings = [_decimal(size)] if abs(size.adjusted()) <= _LONGEST_NUMBER else []
    for power in range(size.adjusted() - _SHIFTS, size.adjusted() + _SHIFTS + 1):
        sign = "-" if power < 0 else r"\+?" if power else "[-+]?"
        spellings.append(f"{_decimal(Decimal((0, digits, exponent - power)))}[eE]{sign}0*{abs(power)}")
    return ("-" if number < 0 else r"\+?") + f"(?:{'|'.join(spellings)})"


def _value(spellings: set[str]) -> str:
    for text in spellings:
        if as_number(text) is not None and len(text) <= _LONGEST_NUMBER:
            return f'"{_number(text)}"'
    return f'"{_either(set().union(*map(_in_json, spellings)))}"'


def assignment(name: str, spellings: set[str]) -> str:
    """In a run's parameters, or a unit's point."""
    return f'"{_either(_in_json(name))}": ?{_value(spellings)}'


def swept_assignment(name: str, spellings: set[str]) -> str:
    """In the `grid` or `zip` of a task's spec."""
    return rf'{_IN_A_SWEEP}"{_either(_in_json(name))}":\[(?:{_STRING},)*{_value(spellings)}'


def swept_word(word: str) -> str:
    """Among the names and values there."""
    return _IN_A_SWEEP + _IN_A_STRING + any_case(word)
