"""The text of `run.sh`, in which every value is quoted text and never code."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Sequence

from simweb.client.replay.gaps import Gap
from workers.protocol.orders import Lease
from workers.units import working_trees
from workers.units.call_request import PYTHONS, call_request
from workers.units.variables import Layout, UnitView, after_setup, share_variables

# Stands for the folder in values, until the script's own variable takes its place. So it can be moved.
ROOT = f"/simweb-replay-{os.urandom(8).hex()}"
TOOLS = ".simweb"
HARNESS = f"{TOOLS}/harness/simweb_harness.py"
IMPORTS = f"{TOOLS}/imports"
FILLED_AT = f"{TOOLS}/filled-at"
SAVED_CHECKPOINT = "saved-checkpoint"
# As `env` and `timeout` have it: the command was never started.
CANNOT_START = 125

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_OPENING = f"""\
#   ./run.sh                run it
#   ./run.sh gdb --args     run it under any other command, which keeps your terminal
#   ./run.sh --shell        open a shell in its folder, with its variables
#   ./run.sh --resume ...   start from its last checkpoint, if it saved one
#
# Each start empties out/, checkpoint/ and tmp/. What you change in work/ and inputs/ stays.
set -e
_replay=$(CDPATH= cd -- "$(dirname -- "${{BASH_SOURCE[0]}}")" && pwd -P)
cd -- "$_replay"

refuse() {{ printf 'run.sh: %s\\n' "$1" >&2; exit {CANNOT_START}; }}
[[ -d {TOOLS} ]] || refuse 'This script works only in the folder that it was written to.'
[[ $1 != --resume || -d {SAVED_CHECKPOINT} ]] || refuse 'The unit saved no checkpoint.'"""

_FRESH_START = f"""\
rm -rf out checkpoint tmp
mkdir out checkpoint tmp
: >progress.jsonl
if [[ $1 == --resume ]]; then
    shift
    cp -pPR {SAVED_CHECKPOINT}/. checkpoint
fi"""

_REFILL = """\
# These templates were filled with this folder's path, so they follow it when it moves.
_was=$(<{filled_at})
if [[ $_was != "$_replay" ]]; then
    for _file in {files}; do
        IFS= read -r -d '' _text <"$_file" || true
        _text=${{_text//"$_was/"/"$_replay/"}}
        printf %s "$_text" >"$_file"
    done
    printf %s "$_replay" >{filled_at}
fi"""

_CHOICE = """\
if [[ $1 == --shell ]]; then
    _command=(bash --norc)
    shift
elif [[ $# == 0 ]]; then
    exec </dev/null
fi"""


def view_at(order: Lease, root: str) -> UnitView:
    """The unit as it sees itself in that folder, which is laid out as on a host."""
    unit = order.units[0]
    sources = {name: f"{root}/{place}" for name, place in source_places(order).items()}
    layout = Layout(
        out=f"{root}/out",
        checkpoint=f"{root}/checkpoint",
        progress=f"{root}/progress.jsonl",
        provenance=f"{root}/provenance.json",
        sources=sources,
        inputs={name: f"{root}/inputs/{name}" for name in (*order.inputs, *unit.inputs)},
    )
    return UnitView(order, unit, layout)


def source_places(order: Lease) -> dict[str, str]:
    return {name: f"sources/{name}" if position else "work" for position, name in enumerate(order.sources)}


def start_folder(order: Lease) -> str:
    return posixpath.normpath(f"work/{order.directory}")


def command_of(view: UnitView) -> list[str]:
    work = view.lease.work
    if work.type:
        settings = view.fill_settings(work.settings)
        arguments = {"type": work.type, "phase": work.phase, "settings": settings, "params": view.params}
        request = {"call": "workers.plugins.child:run_unit", "arguments": arguments}
    elif work.call:
        request = call_request(view)
    else:
        return view.command()
    return [PYTHONS[0], f"{posixpath.dirname(view.layout.out)}/{HARNESS}", "--request", json.dumps(request)]


def text(order: Lease, gaps: Sequence[Gap], moving_templates: Sequence[str]) -> str:
    view = view_at(order, ROOT)
    heading = f"#!/usr/bin/env bash\n# Unit {view.unit.index} of {order.task}, in run {order.run}.\n#"
    opening = [heading]
    if gaps:
        opening += [f"# {' '.join(gap.message.split())}" for gap in gaps] + ["#"]
    opening.append(_OPENING)
    opening += [f"[[ -e {_word(gap.needs)} ]] || refuse {_word(gap.message)}" for gap in gaps if gap.needs]
    for gap in gaps:
        if gap.variable:
            opening.append(f"[[ ${gap.variable} ]] || refuse {_word(gap.message)}")
    parts = ["\n".join(opening), _FRESH_START]
    if moving_templates:
        parts.append(_REFILL.format(filled_at=FILLED_AT, files=shlex.join(moving_templates)))
    parts += _variables_and_command(view)
    return "\n\n".join(parts) + "\n"


def _variables_and_command(view: UnitView) -> list[str]:
    order = view.lease
    imports = working_trees.import_variables(order, view.layout.sources)
    variables = _variables(view) | imports | view.env()
    exports = [f'unset "${{!SIMWEB_@}}" {" ".join(working_trees.FOREIGN_VARIABLES)}']
    # bash can't export a name such as `a.b`, so `env` gives those.
    odd = []
    for name, value in variables.items():
        if _VARIABLE.fullmatch(name):
            exports.append(f"export {name}={_word(value)}")
        else:
            odd.append(f"{name}={value}")
    setup = order.work.environment.setup
    if imports:
        hook_first = f'export PYTHONPATH="$SIMWEB_REPLAY/{IMPORTS}${{PYTHONPATH:+:$PYTHONPATH}}"'
        if setup:
            setup = f"{setup}\n{hook_first}"
        exports.append(hook_first)
    before = after_setup(setup, [])
    if odd:
        before = ["env", *odd, *before]
    start = [
        f"cd -- {_word(f'{ROOT}/{start_folder(order)}')}",
        f"_command=({' '.join(map(_word, command_of(view)))})",
        _CHOICE,
        " ".join(["exec --", *map(_word, before), '"$@" "${_command[@]}"']),
    ]
    return ["\n".join(exports), "\n".join(start)]


def _variables(view: UnitView) -> dict[str, str]:
    order = view.lease
    # The host's GPUs have other ids than this machine's.
    variables = share_variables(order, gpus=not order.grant.gpus)
    variables |= working_trees.version_variables(order, f"{ROOT}/work")
    variables |= {"TMPDIR": f"{ROOT}/tmp", "SIMWEB_REPLAY": ROOT}
    if order.work.type:
        variables["SIMWEB_TASK_TYPE"] = order.work.type
    return variables | view.variables()


def _word(value: str) -> str:
    pieces = [shlex.quote(piece) if piece else "" for piece in value.split(ROOT)]
    return '"$_replay"'.join(pieces) or "''"
