"""A unit's command as it ran, in a shell's words."""

import shlex

from runs.core.sweeps.points import unit_seed
from runs.models import Task, Unit
from workers.protocol import placeholders

# Only its host knew these paths. The unit had each in a variable too, which stands for it exactly.
_VARIABLES = {"out": "SIMWEB_OUT", "index": "SIMWEB_INDEX"}
_PREFIXES = {"inputs": "SIMWEB_INPUT_", "sources": "SIMWEB_SOURCE_"}


def of(unit: Unit, maker: Task, params: dict[str, str]) -> str | None:
    """`maker` is the task that computed it, which for a reused unit is an earlier run's."""
    work = maker.spec.work
    if not work.run:
        return work.shell or work.call or work.type
    known = params | {f"data.{name}": path for name, path in work.data.items()}
    known["replicate"] = str(unit.replicate)
    known["unit_seed"] = str(
        unit_seed(maker.run.seed_for(maker.spec), maker.name, unit.point, unit.replicate)
    )
    if maker.id == unit.task_id:
        known["index"] = str(unit.index)
    return " ".join(_quoted(word, known) for word in work.run)


def _quoted(word: str, known: dict[str, str]) -> str:
    quoted = ""
    text = ""
    done = 0
    for start, end, name in placeholders.spans(word):
        text += word[done:start]
        done = end
        try:
            text += "{{" if name is None else placeholders.value_of(name, known)
        except KeyError:
            if variable := _variable(name or ""):
                quoted += (shlex.quote(text) if text else "") + f'"${variable}"'
                text = ""
            else:
                text += word[start:end]
    text += word[done:]
    if text or not quoted:
        quoted += shlex.quote(text)
    return quoted


def _variable(placeholder: str) -> str | None:
    kind, _, name = placeholder.partition(".")
    if kind in _PREFIXES:
        variable = _PREFIXES[kind] + name
        return variable if variable.isidentifier() else f"(printenv {shlex.quote(variable)})"
    return _VARIABLES.get(placeholder)
