import pytest

from workers.clusters.capabilities import refuse_local_settings
from workers.clusters.check import check
from workers.clusters.config import read_cluster_file, walltime_of
from workers.settings import CannotStart, Settings


@pytest.fixture
def file_of(tmp_path):
    def write(text):
        (tmp_path / "c.yaml").write_text(text)
        return tmp_path / "c.yaml"

    return write


def test_values_are_read_as_they_are_written(file_of):
    cluster = read_cluster_file(
        file_of("""
name: 007
scheduler: oar
ssh: login
work_dir: ~/scratch
setup: [module purge, module load python]
options: --project 'a b'
limits: {cpus: 128, memory: 250GB, time: 12:30:00}
hybrid: {container: 'core=64,walltime=4:00:00', inner_jobs: 16}
tags:
""")
    )
    assert (cluster.name, cluster.ssh.host, cluster.work_dir) == ("007", "login", "scratch")
    assert (cluster.setup, cluster.options) == ("module purge\nmodule load python", ["--project", "a b"])
    assert (cluster.limits.time, cluster.limits.memory) == (45000, 250 * 10**9)
    assert [walltime_of(text) for text in (cluster.hybrid.container, "x,walltime=5", "x,walltime=1:30")] == [
        14400,
        18000,
        5400,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "scheduler: slurm\nlimits:\n  memroy: 2GB",
            'c.yaml:3: unknown key "limits.memroy"; did you mean "memory"?',
        ),
        ("scheduler: sge", "c.yaml:1: scheduler: it must be 'slurm', 'oar'"),
        ("name: x", '"scheduler" is missing'),
        ("scheduler: pbs\nscheduler: lsf", 'c.yaml:2: repeated key "scheduler"'),
        ("scheduler: pbs\nlimits: {time: 24}", 'c.yaml:2: limits.time: "24" is not a time'),
        ("scheduler: pbs\npack: yes", "c.yaml:2: pack: it must hold keys and values"),
        ("scheduler: pbs\nwork_dir: $SCRATCH/x", "without variables"),
        ("scheduler: pbs\nssh: {host: h, config: /no/such}", "there is no file /no/such"),
        (
            "scheduler: slurm\nhybrid: {container: 'core=1,walltime=1', inner_jobs: 1}",
            'needs "scheduler: oar"',
        ),
        ("scheduler: oar\nhybrid: {container: core=4, inner_jobs: 1}", "core=64,walltime=4:00:00"),
        ("scheduler: slurm\nlimits: {cpus: 4}\npack: {cpus: 8}", "more CPUs or time"),
        ("scheduler: [", "c.yaml:1: not valid YAML"),
        ("", "must hold lines"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_cause(file_of, text, message):
    with pytest.raises(CannotStart) as refusal:
        read_cluster_file(file_of(text))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("extra", "last_line"),
    [
        ("scheduler: none", "ok    job: "),
        ("scheduler: none\nlogin_setup: 'false'", "FAIL  login: "),
        ("scheduler: lsf", "FAIL  scheduler: bsub, bjobs, bkill not found"),
        (
            "scheduler: none\nsetup: echo no such module >&2; false",
            'FAIL  setup: no such module. Mend "setup"',
        ),
    ],
)
def test_check_stops_at_the_first_step_that_fails_and_leaves_nothing(
    file_of, tmp_path, capsys, extra, last_line
):
    code = check(file_of(f"work_dir: {tmp_path}/w\n{extra}"))
    assert capsys.readouterr().out.splitlines()[-1].startswith(last_line)
    assert code == last_line.startswith("FAIL") and not list(tmp_path.glob("w/check-*"))


def test_flags_that_mean_nothing_on_a_cluster_are_refused(tmp_path):
    with pytest.raises(CannotStart, match="--run-as is for this machine"):
        refuse_local_settings(Settings(tmp_path, run_as="nobody"))


def test_check_names_a_work_folder_that_cannot_be_made(file_of, tmp_path, capsys):
    assert check(file_of(f"scheduler: none\nwork_dir: {tmp_path}/c.yaml/w")) == 1
    assert 'Set "work_dir"' in capsys.readouterr().out
