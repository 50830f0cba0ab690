"""What goes on beside the sweep.

The scheduler makes the runs of a loop and of a bisection, and could make one twice. Separate tasks share
slots, and could be lost or run twice while they wait for their turn.
"""

from collections import Counter

from tests.stack import FINAL, until

# Each round adds its number to the list that it is handed, until the faults are over.
LOOP = """
params: {calm: ""}
repeat: {until: add.calm, max: 1000}
tasks:
  - id: add
    inputs: {last: previous.add}
    shell: |
      cat /dev/null $(find "$SIMWEB_INPUT_last/" -name rounds) > "$SIMWEB_OUT/rounds"
      echo "$SIMWEB_PARAM_round" >> "$SIMWEB_OUT/rounds"
      sleep 0.3
      calm=$([ -e "$SIMWEB_PARAM_calm" ] && echo true || echo false)
      echo "{\\"calm\\": $calm}" > "$SIMWEB_OUT/summary.json"
"""
SOLVE = """
params: {slow: ""}
tasks:
  - id: solve
    shell: |
      if [ -e "$SIMWEB_PARAM_slow" ]; then sleep 4; fi
      echo "{\\"drag\\": $(cat "setting-$(cat cause)")}" > "$SIMWEB_OUT/summary.json"
"""
SETTINGS = 16
SEPARATE_TASKS = 60  # in each round of a second loop, so that some are under way at every fault


def separate_tasks(ledger, calm):
    tasks = [
        {
            "id": f"t{number}",
            "preemptible": False,
            "shell": f'echo "$SIMWEB_RUN t{number} $SIMWEB_ATTEMPT" >> {ledger}; echo task {number}',
        }
        for number in range(SEPARATE_TASKS)
    ]
    is_calm = f"$([ -e {calm} ] && echo true || echo false)"
    judge = {"id": "judge", "shell": f'sleep 2; echo "{{\\"calm\\": {is_calm}}}" > $SIMWEB_OUT/summary.json'}
    return {"repeat": {"until": "judge.calm", "max": 1000}, "tasks": [*tasks, judge]}


class Studies:
    def __init__(self, lab, dice):
        self.lab = lab
        self.calm = lab.stack.folder / "calm"
        self.cause = dice.randrange(SETTINGS)
        slow = lab.stack.folder / "slow"
        runs = []
        for value in ("1\n", "2\n"):
            files = {f"setting-{number}": value for number in range(SETTINGS)} | {"cause": str(self.cause)}
            runs.append(lab.stack.wait(lab.stack.submit(SOLVE, files, params={"slow": str(slow)}))["id"])
        slow.touch()
        self.bisection = lab.stack.http.post("bisections/", json={"runs": runs}).json()["id"]
        self.loop = lab.stack.submit(LOOP, params={"calm": str(self.calm)})["id"]
        self.ledger = lab.stack.folder / "separate"
        self.separate = lab.stack.submit(separate_tasks(self.ledger, self.calm))["id"]

    def verify(self):
        self.calm.touch()
        return f"{self._verify_loop()} rounds, {self._verify_bisection()} trials, {self._verify_separate()}"

    def _ended(self, path):
        return until(lambda: (now := self.lab.read(path).json())["state"] in FINAL and now, 300, path)

    def _verify_loop(self):
        last = self._ended(f"runs/{self.loop}/wait/?timeout=5")
        assert last["state"] == "succeeded", last["message"]
        expected = list(range(last["round"] + 1))
        made = [run["round"] for run in self.lab.all_of(f"runs/?group={last['group']}")]
        assert made[::-1] == expected, f"the loop has the rounds {made}"
        handed_on = self.lab.read(f"runs/{last['id']}/tasks/add/units/0/outputs/rounds").text
        assert list(map(int, handed_on.split())) == expected, f"the rounds handed on {handed_on!r}"
        return len(expected)

    def _verify_separate(self):
        last = self._ended(f"runs/{self.separate}/wait/?timeout=5")
        assert last["state"] == "succeeded", last["message"]
        starts = [line.split() for line in self.ledger.read_text().splitlines()]
        assert len(set(map(tuple, starts))) == len(starts), "an attempt of a separate task started twice"
        times = Counter((int(run), task) for run, task, _ in starts)
        runs = [run["id"] for run in self.lab.all_of(f"runs/?group={last['group']}")]
        assert set(times) == {(run, f"t{number}") for run in runs for number in range(SEPARATE_TASKS)}
        for (run, task), count in times.items():
            units = f"runs/{run}/tasks/{task}/units/"
            assert self.lab.read(f"{units}0/log/").text == f"task {task[1:]}\n", (run, task)
            if count > 1:
                [unit] = self.lab.all_of(units)
                hosts = {attempt["host"] for attempt in unit["attempts"][:-1]}
                assert hosts & self.lab.lost_hosts(run), f"ran twice: {unit}"
        return f"{len(times)} separate tasks"

    def _verify_bisection(self):
        found = self._ended(f"bisections/{self.bisection}/")
        assert [cause["name"] for cause in found["causes"]] == [f"setting-{self.cause}"], found["message"]
        made = [run["id"] for run in self.lab.all_of(f"runs/?bisection={self.bisection}")]
        assert sorted(made) == sorted(found["trials"]), "the bisection made a run that is no trial"
        return len(made)
