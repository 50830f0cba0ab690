"""Has each Python that a unit started say what it can import, and remembers the answer while it holds."""

import hashlib
import json
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from workers.units import probing
from workers.units.recording.host_files import UNIT, HostFiles, Stamps
from workers.units.recording.trace import Python

SURVEY = Path(__file__).with_name("python_survey.py")
MOST_REMEMBERED = 100
# Only a new survey finds an edit to a package from an index. Each run makes one, and a long run repeats
# it as often as costs this share of a CPU.
SHARE_OF_TIME = 0.005


@dataclass
class Survey:
    """What `python_survey.py` prints."""

    version: str
    packages: dict[str, str]
    contents: dict[str, str | None]
    own: list[str]
    changed_at: dict[str, float]
    watch: list[str]
    stamps: Stamps = field(default_factory=dict)  # of `watch`
    expires_at: float = 0

    def digest(self, own: Collection[str]) -> str:
        """Without the names that the unit's folder supplies, since that may not be laid out."""
        contents = {name: content for name, content in self.contents.items() if name not in own}
        text = json.dumps([self.version, self.packages, contents], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


class Pythons:
    def __init__(self, files: HostFiles) -> None:
        self._files = files
        self._source = SURVEY.read_text()
        self._surveys: dict[tuple[int, Python], Survey] = {}
        self._locks: dict[Python, threading.Lock] = {}  # so that slots which end together ask only once

    def survey(self, python: Python, run: int, unit_folder: str) -> Survey | None:
        """None if that Python doesn't answer."""
        if len(self._surveys) > MOST_REMEMBERED:
            self._surveys = {}
            self._locks = {}
        with self._locks.setdefault(python, threading.Lock()):
            survey = self._surveys.get((run, python))
            if survey and self._holds(survey):
                return survey
            if survey := self._ask(python, unit_folder):
                self._surveys[run, python] = survey
            return survey

    def _holds(self, survey: Survey) -> bool:
        return time.monotonic() < survey.expires_at and self._files.stamps(survey.watch) == survey.stamps

    def _ask(self, python: Python, unit_folder: str) -> Survey | None:
        began = time.monotonic()
        path = python.path.replace(UNIT, unit_folder)
        first_folder = python.first_folder.replace(UNIT, unit_folder)
        variables = {name: value.replace(UNIT, unit_folder) for name, value in python.variables}
        command = [path, *python.options, "-B", "-c", self._source, unit_folder, first_folder]
        try:
            answer = probing.read_answers(self._files.output(command, variables))["survey"]
            survey = Survey(**json.loads(answer))
        except (KeyError, ValueError):
            return None
        survey.watch = [path for path in survey.watch if not path.startswith(unit_folder)]
        survey.stamps = self._files.stamps(survey.watch)
        survey.expires_at = began + (time.monotonic() - began) / SHARE_OF_TIME
        return survey
