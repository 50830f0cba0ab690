"""A loop and a bisection, beside the sweep. The scheduler makes their runs, and could make one twice."""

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

    def verify(self):
        self.calm.touch()
        return f"{self._verify_loop()} rounds, {self._verify_bisection()} trials"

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

    def _verify_bisection(self):
        found = self._ended(f"bisections/{self.bisection}/")
        assert [cause["name"] for cause in found["causes"]] == [f"setting-{self.cause}"], found["message"]
        made = [run["id"] for run in self.lab.all_of(f"runs/?bisection={self.bisection}")]
        assert sorted(made) == sorted(found["trials"]), "the bisection made a run that is no trial"
        return len(made)
