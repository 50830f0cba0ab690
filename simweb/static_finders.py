"""Serves plotly.js out of the Python package that ships it, without importing that package."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.contrib.staticfiles.finders import FileSystemFinder
from django.core.files.storage import FileSystemStorage


class PlotlyFinder(FileSystemFinder):
    """Finds `plotly/plotly.min.js`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        spec = find_spec("plotly")
        assert spec and spec.origin
        root = str(Path(spec.origin).parent / "package_data")
        storage = FileSystemStorage(location=root)
        storage.prefix = "plotly"  # type: ignore[attr-defined]
        self.locations = [("plotly", root)]
        self.storages = {root: storage}
