import pytest

from simweb_formats import compare as comparing
from simweb_formats.tolerances import Allowance, FieldTolerances


@pytest.fixture
def compare(tmp_path):
    """`compare(name, old, new)` takes for each side bytes, text, or a function that writes to a path."""

    def compare(name, old, new, rtol=0.0, atol=0.0, rules=()):
        paths = []
        for side, content in (("old", old), ("new", new)):
            path = tmp_path / side / name
            path.parent.mkdir(exist_ok=True)
            if callable(content):
                content(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            paths.append(str(path))
        compare.paths = paths
        tolerances = FieldTolerances(Allowance(rtol, atol), tuple(rules))
        return comparing.compare(*paths, name, str(tmp_path), tolerances)

    return compare
