"""What the login node's look at a `data` path gives when it can't finish."""

import subprocess
from types import SimpleNamespace

from workers.clusters import data_survey
from workers.clusters.login_node import SCRIPTS


class BashChannel:
    login_node = SimpleNamespace(info=SimpleNamespace(scripts=SCRIPTS))

    def stream(self, script):
        yield subprocess.check_output(["bash", "-c", f". {SCRIPTS}/files.sh; {script}"])


def test_a_folder_that_takes_too_long_to_list_matches_no_other_look_at_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert data_survey.data_fingerprint(BashChannel(), str(tmp_path)).startswith("listing:")
    monkeypatch.setattr(data_survey, "SURVEY_SECONDS", 0)
    first = data_survey.data_fingerprint(BashChannel(), str(tmp_path))
    assert first.startswith("unchecked:")
    assert data_survey.data_fingerprint(BashChannel(), str(tmp_path)) != first
