import tarfile

import pytest
from simweb.plugins import try_task
from simweb_walks import Pack, RandomWalk


def test_the_mean_square_tends_to_the_number_of_steps(tmp_path):
    trial = try_task(RandomWalk, {"walkers": 4500, "steps": 100}, folder=tmp_path)
    assert trial.units == 5
    assert trial.summary == {"walkers": 4500, "mean_square": pytest.approx(100, rel=0.1)}


def test_pack_archives_its_input(tmp_path):
    walk = try_task(RandomWalk, {"walkers": 10}, folder=tmp_path)
    trial = try_task(Pack, inputs={"files": walk.out / "histogram"}, folder=tmp_path)
    with tarfile.open(trial.out / "archive" / "files.tar.gz") as archive:
        assert "./ends.csv" in archive.getnames()
