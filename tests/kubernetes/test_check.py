"""`simweb worker --cluster FILE --check`."""

import subprocess

import pytest

from tests.stack import SIMWEB, until

pytestmark = pytest.mark.kubernetes


def check(site, kubernetes=None, **settings):
    path = site.namespace.cluster_file(site.folder / "cluster.yaml", kubernetes, **settings)
    argv = [*SIMWEB, "worker", "--cluster", path, "--check"]
    done = subprocess.run(argv, env=site.env, capture_output=True, text=True)
    until(site.namespace.is_tidy, 120)
    assert not done.stderr
    return done.returncode, [line for line in done.stdout.splitlines() if not line.startswith(" ")]


def test_a_sound_file_passes_each_step(site, tmp_path):
    code, lines = check(site, site.share(tmp_path), setup="true")
    steps = ["file", "API server", "rights", "pod", "exec", "volumes", "setup"]
    assert (code, [line.partition(":")[0] for line in lines]) == (0, [f"ok    {step}" for step in steps])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"namespace": "elsewhere"}, "rights: in the namespace elsewhere, the worker may not create jobs"),
        ({"image": "bed.invalid/none:1"}, "pod: ImagePullBackOff"),
        ({"image": "bed.invalid/no-tar:1"}, "the image lacks GNU tar"),
        ({"user": "image"}, "would run as root"),
        ({"priority_classes": {0: "none"}}, "no PriorityClass with name none"),
    ],
)
def test_it_stops_at_the_step_that_fails_and_says_why(site, settings, said):
    code, lines = check(site, settings)
    assert code == 1
    assert lines[-1].startswith("FAIL") and said in lines[-1]


def test_it_says_when_the_api_server_is_out_of_reach(site):
    site.namespace.door.shut()
    assert check(site)[1][-1].startswith(f"FAIL  API server: {site.namespace.door.url}: ")


def test_a_kubeconfig_that_cannot_be_used_is_named(site):
    (site.folder / "broken").write_text("[")
    for settings in ({"context": "none"}, {"kubeconfig": str(site.folder / "broken")}):
        path = site.namespace.cluster_file(site.folder / "cluster.yaml", settings)
        done = subprocess.run(
            [*SIMWEB, "worker", "--cluster", path, "--check"], env=site.env, capture_output=True
        )
        assert done.returncode == 2
        assert done.stderr.startswith(f"simweb worker: can't use the kubeconfig {site.folder}/".encode())


def test_a_worker_without_the_role_takes_no_work_and_says_why(site):
    kubeconfig = site.namespace.kubeconfig_of("default", site.folder / "powerless")
    site.start(kubernetes={"kubeconfig": str(kubeconfig)})
    until(lambda: "Kubernetes refuses the worker" in site.trouble and "cannot list" in site.trouble)
