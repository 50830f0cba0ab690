"""What simweb adds to work of a fixed size."""

import random
import re
import statistics
import subprocess
import time

from websockets.sync.client import connect

from benchmarks.bench import run, scaled, timed
from benchmarks.peers import HyperQueue, Jobd, xargs


def sweep(count, **keys):
    return [{"id": "a", "sweep": {"count": count}, **keys}]


def short(bench):
    """1,000 × true"""
    stack, hyperqueue = bench.stack, HyperQueue(bench)
    ways = {
        "simweb": lambda: run(stack, sweep(1000, run="true")),
        "xargs": lambda: xargs("true", range(1000)),
    }
    bench.compare(ways | {"HyperQueue": lambda: hyperqueue.run([["true"]] * 1000)})


def separate(bench):
    """500 separate tasks, each with its own command. At most 2 times HyperQueue."""
    stack, hyperqueue = bench.stack, HyperQueue(bench)
    commands = [["true", str(number)] for number in range(scaled(500))]
    tasks = [{"id": f"t{number}", "run": command} for number, command in enumerate(commands)]
    bench.compare({"simweb": lambda: run(stack, tasks), "HyperQueue": lambda: hyperqueue.run(commands)})


def tree(bench, files):
    """A git repository with a workflow, and so many small files."""
    folder = bench.folder()
    for number in range(files):
        (folder / str(number % 100)).mkdir(exist_ok=True)
        (folder / f"{number % 100}/{number}.py").write_text(f"value = {number}\n" * 50)
    (folder / "workflow.yaml").write_text("tasks: [{id: a, run: 'true'}]")
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
    for words in ("init -q", "add .", "commit -qm all"):
        subprocess.run([*git, *words.split()], cwd=folder, check=True)
    return folder


def snapshot(bench):
    """1,000 × true, from a snapshot of 2,000 files and from none"""
    stack = bench.stack
    stack.cli("submit", tree(bench, 2000) / "workflow.yaml", "--wait", check=True)
    sources = stack.get("runs/")["results"][0]["sources"]
    run(stack, [{"id": "a", "shell": 'test "$(find . -name "*.py" | wc -l)" = 2000'}], sources=sources)
    tasks = sweep(1000, run="true")
    bench.compare(
        {"2,000 files": lambda: run(stack, tasks, sources=sources), "no files": lambda: run(stack, tasks)}
    )


def sleeps(bench):
    """200 × sleep 0.1"""
    stack, tasks = bench.stack, sweep(200, run="sleep 0.1")
    bench.compare({"simweb": lambda: run(stack, tasks), "xargs": lambda: xargs("sleep", [0.1] * 200)}, 3)


def calls(bench):
    """10,000 no-op call units, against xargs on 10,000 × true"""
    stack = bench.stack
    sources = [{"name": "source", "snapshot": stack.snapshot({"work.py": "def nothing(): pass"})}]
    ways = {
        "xargs": lambda: xargs("true", range(10_000)),
        "forks": lambda: run(stack, sweep(10_000, call="work.py:nothing"), sources=sources),
        "reuse_process": lambda: run(
            stack, sweep(10_000, call="work.py:nothing", reuse_process=True), sources=sources
        ),
    }
    bench.compare(ways, 3)


def chained(length):
    return [{"id": f"t{n}", "run": "true", "after": [f"t{n - 1}"] if n else []} for n in range(length)]


def chain(bench):
    """a chain of 20 tasks"""
    stack, hyperqueue, jobd = bench.stack, HyperQueue(bench), Jobd(bench)
    tasks = chained(20)
    ways = {
        "simweb": lambda: run(stack, tasks),
        "HyperQueue": lambda: hyperqueue.run([["true"]] * 20, chain=True),
    }
    bench.compare(ways | {"jobd": lambda: jobd.chain(20)})


def uneven(bench):
    """54 units of 20 ms and 6 of 2 s"""
    quick, slow = ["0.02"] * 54, ["2"] * 6
    orders = {
        "slow first": slow + quick,
        "slow last": quick + slow,
        "slow together": quick[:5] + slow + quick[5:],
        "shuffled": random.Random(1).sample(quick + slow, 60),
    }
    for name, order in orders.items():
        tasks = [{"id": "a", "run": "sleep {{ s }}", "sweep": {"zip": {"s": order}}}]
        bench.compare(
            {name: lambda t=tasks: run(bench.stack, t), "xargs": lambda o=order: xargs("sleep", o)}, 2
        )


def start(bench):
    """from submission to the start of the process, on an idle fleet"""
    stack, jobd, clock = bench.stack, Jobd(bench), ["date", "+at=%s.%N"]

    def delay(submit, log_of):
        time.sleep(0.3)  # so that it is idle
        before = time.time()
        job = submit()
        time.sleep(0.3)  # so that asking takes nothing from it
        return float(re.search(r"at=([\d.]+)", log_of(job))[1]) - before

    ways = {
        "simweb": lambda: delay(
            lambda: stack.submit({"tasks": [{"id": "a", "run": clock}]}),
            lambda job: stack.unit_log(stack.wait(job), "a").decode(),
        ),
        "jobd": lambda: delay(lambda: jobd.submit(clock), lambda job: "".join(jobd.follow(job))),
    }
    bench.compare(ways, 3 * bench.repeats)


def log_socket(stack, job, **options):
    url = f"ws://127.0.0.1:{stack.port}/ws/runs/{job['id']}/tasks/a/units/0/log/"
    return connect(url, additional_headers={"Authorization": f"Bearer {stack.token}"}, proxy=None, **options)


def printing(bench):
    """from a print to its arrival at a client; the median of 20 lines"""
    stack, jobd = bench.stack, Jobd(bench)
    command = ["bash", "-c", "for _ in $(seq 20); do sleep 0.17; echo at=$EPOCHREALTIME; done"]

    def delay(pieces):
        delays = [
            time.time() - float(at) for piece in pieces for at in re.findall(r"at=([\d.]+)", str(piece))
        ]
        assert len(delays) == 20
        return statistics.median(delays)

    def simweb():
        with log_socket(stack, stack.submit({"tasks": [{"id": "a", "run": command}]})) as frames:
            return delay(frames)

    bench.compare({"simweb": simweb, "jobd": lambda: delay(jobd.follow(jobd.submit(command)))}, 3)


SUBMIT = """
import sys, time, simweb
client = simweb.Client()
client.submit(sys.argv[1])
start = time.perf_counter()
client.submit(sys.argv[1])
print(time.perf_counter() - start)
"""


def unchanged(bench):
    """submitting an unchanged tree of 10,000 files, start-up aside"""
    stack, folder = bench.stack, tree(bench, 10_000)
    time.sleep(3)  # neither git nor simweb trusts the time of a file that was written just now

    def submit():
        argv = [bench.python, "-P", "-c", SUBMIT, folder / "workflow.yaml"]
        seconds = float(subprocess.check_output(argv, env=stack.env))
        stack.wait(stack.get("runs/")["results"][0])
        return seconds

    def stored():
        return {path: path.stat().st_ino for path in (stack.data / "blobs").glob("*/*")}

    def status():
        return timed(lambda: subprocess.run(["git", "status"], cwd=folder, capture_output=True, check=True))

    submit(), status()
    before = stored()
    bench.compare({"simweb": submit, "git status": status})
    assert stored() == before


def status(bench):
    """the whole process of `simweb status`"""
    stack = bench.stack
    ways = {
        "simweb status": lambda: timed(lambda: stack.cli("status", stack.last_run["id"], check=True)),
        "python -c pass": lambda: timed(lambda: subprocess.run([bench.python, "-c", "pass"], check=True)),
    }
    bench.compare(ways, 3 * bench.repeats)


def newcomer(bench):
    """from submission to start, while another person's 10-minute units fill the fleet"""
    stack = bench.stack
    ada, bob = stack.token_for("ada"), stack.token_for("bob")
    filler = stack.submit({"tasks": sweep(10, shell="trap '' TERM; sleep 600", grace="2s")}, token=ada)

    def delay():
        stack.until(lambda: stack.run(filler)["tasks"][0]["counts"].get("running") == 2)
        time.sleep(0.3)  # for the trap to be set
        before = time.time()
        job = stack.wait(stack.submit({"tasks": [{"id": "a", "run": "date +%s.%N"}]}, token=bob))
        return float(stack.unit_log(job, "a")) - before

    bench.compare({"with a grace of 2 s": delay})


WORKLOADS = [
    short,
    separate,
    snapshot,
    sleeps,
    calls,
    chain,
    uneven,
    start,
    newcomer,
    printing,
    unchanged,
    status,
]
