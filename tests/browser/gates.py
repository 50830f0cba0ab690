"""Units that a test lets on step by step."""

import pytest


class Gates:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.runs = stack, folder, []

    def submit(self, script, **task):
        """In the script, `gate NAME` waits until the test opens that gate."""
        gate = f'gate() {{ until [ -e "{self.folder}/$1" ]; do sleep 0.05; done; }}\n'
        self.runs.append(
            self.stack.submit({"name": "gated", "tasks": [{"id": "work", "shell": gate + script} | task]})
        )
        return self.runs[-1]["id"]

    def open(self, name):
        (self.folder / name).touch()


@pytest.fixture
def gates(stack, tmp_path):
    made = Gates(stack, tmp_path)
    yield made
    for run in made.runs:
        stack.http.post(f"runs/{run['id']}/cancel/")
