"""Which files an image is built from, and what engines are told. Real ones run in tests/containers."""

import pytest

from workers.local.environments.engines import Engine
from workers.protocol.orders import Grant
from workers.units.containers.contexts import files_read

PATHS = [".dockerignore", "a b.txt", "requirements.txt", "src/a.c", "src/deep/b.h", "study.yaml"]


@pytest.mark.parametrize(
    ("lines", "read"),
    [
        ("RUN make", []),
        ("copy --chown=1 ./requirements.txt \\\n# why\n  /src/*.c /to/", ["requirements.txt", "src/a.c"]),
        ("ADD src/ /to\r\nCOPY --from=first study.yaml /", ["src/a.c", "src/deep/b.h"]),
        ('COPY ["a b.txt", "/to"]', ["a b.txt"]),
        ("COPY src/**/*.h /to", ["src/a.c", "src/deep/b.h"]),
        ("COPY . /to", PATHS[1:]),
        ("ONBUILD COPY src /to\nFROM first", PATHS[1:]),
        ("COPY $FILE /to", PATHS[1:]),
        ("RUN --mount=target=/s make", PATHS[1:]),
        ("RUN --mount=type=cache,target=/s make", []),
    ],
)
def test_a_build_gets_the_files_that_it_names_and_in_doubt_all(lines, read):
    entries = [{"path": path} for path in PATHS]
    assert [entry["path"] for entry in files_read(f"FROM base\n{lines}\n", entries)] == [PATHS[0], *read]


def test_a_link_on_the_way_to_a_copied_file_brings_the_whole_context():
    entries = [{"path": "here", "link": "there"}, {"path": "there/file"}]
    assert files_read("COPY here/file /", entries) == entries


@pytest.mark.parametrize(
    ("program", "is_rootless", "words"),
    [
        ("docker", False, "--user 5:6"),
        ("docker", True, "--user 0:0"),
        ("podman", True, "--userns=keep-id --user 5:6"),
    ],
)
def test_an_engine_runs_the_unit_as_the_owner_of_its_folders(program, is_rootless, words):
    command = Engine(program, (5, 6), is_rootless).run_words("n", "/w", ["/w"], "/t", [], Grant())
    assert f"--security-opt label=disable {words} --volume /w:/w " in " ".join(command)
