"""What the steps of an exported workflow run. It needs Python 3.11, and only the modules that lie beside it.

    launcher.py unit KEY=VALUE...      lays out one unit's folder, and runs its command
    launcher.py gather KEY=VALUE...    puts a sweep's outputs under <index>/, beside units.csv

A step's `task` file has its command, templates and variables, with their placeholders unfilled.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from runs.core import csv_writer, summaries
from simweb_formats.decoding import Decoded
from workers.protocol.placeholders import fill, fill_file
from workers.units.folders import matches

HARNESS = Path(__file__).with_name("harness") / "simweb_harness.py"
# No task has such a name, so these can lie beside the folder of a task's outputs.
UNIT = "_unit"
ROW = "_row.json"

Row = dict[str, Any]  # a unit's `index`, `replicate` and `params`


class Arguments:
    def __init__(self, words: list[str]) -> None:
        self.all: dict[str, list[str]] = defaultdict(list)
        for word in words:
            key, _, value = word.partition("=")
            self.all[key].append(value)

    def one(self, key: str) -> str:
        return self.all[key][-1]

    def named(self, kind: str) -> dict[str, str]:
        """Those given as KIND.NAME=VALUE."""
        keys = [key for key in self.all if key.startswith(f"{kind}.")]
        return {key.removeprefix(f"{kind}."): self.one(key) for key in keys}


class Unit:
    """Its folder is laid out as on a host of simweb's."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.task = json.loads(Path(arguments.one("task")).read_text())
        self.root = Path(UNIT).absolute()
        self.out = self.root / "out"
        self.start = self.root / "work" / self.task["directory"]
        self.sources = {name: self.root / place for name, place in self.task["sources"].items()}
        self.inputs = {name: self.root / "inputs" / name for name in self.task["inputs"]}
        self.data = arguments.named("data")
        params = self.task["fixed"] | arguments.named("param") | arguments.named("point")
        self.params: dict[str, str] = {name: params[name] for name in self.task["params"]}
        self.numbers = {name: arguments.one(name) for name in ("index", "replicate", "unit_seed")}

    def run(self) -> int:
        self._lay_out()
        values = self._placeholder_values()
        self._fill_templates(values)
        chosen = {name: fill(text, values) for name, text in self.task["env"].items()}
        variables = os.environ | self._variables() | chosen
        command = [*self.task["before"], *self._command(values)]
        code = subprocess.call(command, cwd=self.start, env=variables, stdin=subprocess.DEVNULL)
        if code:
            return code if code > 0 else 128 - code
        self._keep_outputs()
        row = {"index": int(self.numbers["index"]), "replicate": int(self.numbers["replicate"])}
        Path(ROW).write_text(json.dumps(row | {"params": self.params}))
        return 0

    def _lay_out(self) -> None:
        for name, path in self.data.items():
            if not os.path.exists(path):
                sys.exit(f"This host has no {path}, which the task needs as its data {name!r}.")
        for name, folder in self.sources.items():
            copy(Path(self.arguments.one(f"source.{name}")), folder)
        for name, folder in self.inputs.items():
            self._lay_out_input(name, folder)
        for folder in (self.start, self.out, self.root / "checkpoint"):
            folder.mkdir(parents=True, exist_ok=True)
        (self.root / "progress.jsonl").touch()
        shared = {name: self.params[name] for name in self.task["run_params"]}
        provenance = self.task["provenance"] | {"params": shared | self.arguments.named("param")}
        (self.root / "provenance.json").write_text(json.dumps(provenance, indent=1))

    def _lay_out_input(self, name: str, target: Path) -> None:
        given = self.task["inputs"][name]
        outputs = Path(self.arguments.one(f"input.{name}"))
        members = [index for text in self.arguments.all["members"] for index in text.split(",")]
        target.mkdir(parents=True)
        if given["takes"] == "unit":
            copy(outputs / given["folder"], target)
        elif given["takes"] == "twin":
            copy(outputs / members[0] / given["folder"], target)
        else:
            rows = [
                json.loads(line) for line in Path(self.arguments.one(f"rows.{name}")).read_text().splitlines()
            ]
            if given["takes"] == "group":
                rows = [rows[int(index)] for index in members]
            units = [outputs / str(row["index"]) for row in rows]
            lay_out_sweep(units, rows, given["folder"], target)
        is_whole_task = given["takes"] in ("unit", "sweep")
        if given["folder"] and is_whole_task and not holds_outputs(target, given["takes"]):
            sys.exit(f'The input "{name}" is the folder "{given["folder"]}", which holds no file.')

    def _placeholder_values(self) -> dict[str, str]:
        values = self.params | self.numbers | {"out": str(self.out)}
        for prefix, paths in (("inputs", self.inputs), ("data", self.data), ("sources", self.sources)):
            values |= {f"{prefix}.{name}": str(path) for name, path in paths.items()}
        return values

    def _fill_templates(self, values: dict[str, str]) -> None:
        # All are read first, as one may be a link to another.
        originals = {name: (self.start / name).read_bytes() for name in self.task["templates"]}
        for name, content in originals.items():
            file = self.start / name
            mode = file.stat().st_mode
            file.unlink()
            file.write_bytes(fill_file(content, values))
            file.chmod(mode)

    def _variables(self) -> dict[str, str]:
        threads = str(max(int(float(self.arguments.one("cpus"))), 1))
        variables = self.task["variables"] | dict.fromkeys(self.task["thread_variables"], threads)
        variables |= {
            "PWD": str(self.start),
            "GIT_CEILING_DIRECTORIES": str(self.root),
            "SIMWEB_OUT": str(self.out),
            "SIMWEB_CHECKPOINT": str(self.root / "checkpoint"),
            "SIMWEB_PROGRESS": str(self.root / "progress.jsonl"),
            "SIMWEB_PROVENANCE": str(self.root / "provenance.json"),
        }
        variables |= {f"SIMWEB_{name.upper()}": number for name, number in self.numbers.items()}
        kinds = {"PARAM": self.params, "INPUT": self.inputs, "DATA": self.data, "SOURCE": self.sources}
        for kind, values in kinds.items():
            variables |= {f"SIMWEB_{kind}_{name}": str(value) for name, value in values.items()}
        return variables

    def _command(self, values: dict[str, str]) -> list[str]:
        if "call" in self.task:
            request = {"call": self.task["call"], "params": self.params}
            return ["python3", str(HARNESS), "--request", json.dumps(request)]
        if "shell" in self.task:
            return self.task["shell"]
        return [fill(word, values) for word in self.task["run"]]

    def _keep_outputs(self) -> None:
        self.out.mkdir(exist_ok=True)
        for pattern in self.task["outputs"]:
            found = [path for path, _ in matches(str(self.start), pattern)]
            if not found:
                print(f"No file matches {pattern!r} in outputs.", file=sys.stderr)
            for path in found:
                if not os.path.lexists(self.out / path):
                    (self.out / path).parent.mkdir(parents=True, exist_ok=True)
                    (self.out / path).symlink_to(self.start / path)
        self._keep_files(self.out, Path(self.task["id"]))
        shutil.rmtree(self.root, ignore_errors=True)

    def _keep_files(self, folder: Path, target: Path) -> None:
        """CWL's outputs hold no links, so each is kept as what it points to."""
        target.mkdir()
        for path in folder.iterdir():
            real = path.resolve()
            is_own = real.is_relative_to(self.root.resolve())
            if is_own and real.is_file():
                shutil.copy2(real, target / path.name)
            elif is_own and real.is_dir() and not folder.resolve().is_relative_to(real):
                self._keep_files(path, target / path.name)
                if not any((target / path.name).iterdir()):
                    (target / path.name).rmdir()
            else:
                print(f"{path.name!r} was left out: it is no file of the unit's own.", file=sys.stderr)


def copy(folder: Path, target: Path) -> None:
    """A unit may have written nothing in the folder that an input names."""
    if folder.is_dir():
        shutil.copytree(folder, target, symlinks=True, dirs_exist_ok=True)


def holds_outputs(folder: Path, takes: str) -> bool:
    names = os.listdir(folder)
    if takes == "sweep":
        names.remove("units.csv")
    return bool(names)


def lay_out_sweep(units: list[Path], rows: list[Row], folder: str, target: Path) -> None:
    """The units are numbered from 0, in their order."""
    results = []
    for number, outputs in enumerate(units):
        if (outputs / folder).is_dir() and any((outputs / folder).iterdir()):
            copy(outputs / folder, target / str(number))
        results.append(results_in(outputs))
    names = list(dict.fromkeys(name for row in rows for name in row["params"]))
    keys = list(dict.fromkeys(key for result in results for key in result))
    header = [
        "index",
        "replicate",
        *(f"params.{name}" for name in names),
        *(f"summary.{key}" for key in keys),
    ]
    table: list[list[Any]] = [header]
    for number, (row, result) in enumerate(zip(rows, results, strict=True)):
        table.append([number, row["replicate"], *map(row["params"].get, names), *map(result.get, keys)])
    lines = csv_writer.lines(table, for_spreadsheets=False)
    (target / "units.csv").write_bytes(b"".join(csv_writer.encoded(lines)))


def results_in(outputs: Path) -> dict[str, Any]:
    file = outputs / "summary.json"
    if not file.is_file():
        return {}
    summary, warnings = summaries.parse(file.read_bytes(), as_unicode)
    for warning in warnings:
        print(warning, file=sys.stderr)
    return dict(summaries.leaves(summary))


def as_unicode(data: bytes) -> Decoded:
    """simweb reads other encodings through a package. Going on without the results would be a wrong table."""
    try:
        return Decoded(data.decode(json.detect_encoding(data)))
    except UnicodeError:
        sys.exit("A unit's summary.json is not in UTF-8. Have the task write it so.")


def gather(arguments: Arguments) -> int:
    rows = [json.loads(Path(file).read_text()) for file in arguments.all["row"]]
    if [row["index"] for row in rows] != list(range(len(rows))):
        sys.exit("The units in inputs.yml must have the indexes 0, 1, 2 and so on, in that order.")
    target = Path(arguments.one("name"))
    target.mkdir()
    lay_out_sweep([Path(folder) for folder in arguments.all["unit"]], rows, "", target)
    Path(ROW).write_text("\n".join(map(json.dumps, rows)))
    return 0


def main(verb: str, *words: str) -> int:
    arguments = Arguments(list(words))
    if verb == "gather":
        return gather(arguments)
    return Unit(arguments).run()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
