"""What a unit's pod is, and what it can see."""

import pytest

from tests.kubernetes.containers import IMAGES, PLAIN, PYTHON
from tests.stack import ROOT, until

pytestmark = pytest.mark.kubernetes


def test_a_unit_runs_with_no_python_no_token_and_none_of_the_workers_folders(site):
    script = f"""
        cat model.txt; id -u
        ! python3 -c '' 2>/dev/null || echo python
        for path in {site.folder} {ROOT}/workers /var/run/secrets; do [ ! -e $path ] || echo $path; done
        echo made >"$SIMWEB_OUT/result"
    """
    lease = site.start().lease(script, files={"model.txt": "model\n"})
    result = site.result(lease)
    assert site.text(result) == "model\n1000\n"
    assert site.files(result.outputs) == {"result": b"made\n"}
    assert site.described(result).facts["image"] == {"name": PLAIN, "digest": IMAGES[PLAIN].digest}
    # The API server would have added a volume for a token.
    assert [volume["name"] for volume in site.pod_of(lease).manifest["spec"]["volumes"]] == ["work", "shm"]
    until(site.namespace.is_tidy, what="its Job and pod to be deleted")
