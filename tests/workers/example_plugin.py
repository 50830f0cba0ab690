"""Makes the example plugin look installed, without touching the test's own environment."""

import tomllib

from tests.stack import ROOT

EXAMPLE = ROOT / "examples" / "plugin"


def install(folder, **more):
    """Gives the variables for a worker that has it, and any `more` entry points."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["simweb.task_types"] | more
    (info := folder / "simweb_walks-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: simweb-walks\nVersion: 1.0\n")
    lines = "".join(f"{name} = {target}\n" for name, target in points.items())
    (info / "entry_points.txt").write_text(f"[simweb.task_types]\n{lines}")
    return {"PYTHONPATH": f"{folder}:{EXAMPLE}", "PYTHONDONTWRITEBYTECODE": "1"}
