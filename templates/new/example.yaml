{% verbatim %}# A damped spring, for several dampings. It needs nothing but python3.
name: spring
params: {dt: 0.001, duration: 20}
tasks:
  - id: simulate
    sweep:
      grid: {damping: [0.2, 0.5, 1, 2, 4], mass: [1, 2]}
    shell: |
      python3 - <<'END'
      import json, os
      p = lambda name: float(os.environ["SIMWEB_PARAM_" + name])
      x, v, settled = 1.0, 0.0, 0.0
      for step in range(int(p("duration") / p("dt"))):
          v -= (x + p("damping") * v) / p("mass") * p("dt")
          x += v * p("dt")
          if abs(x) > 0.05:
              settled = step * p("dt")
      print("settled after", settled)
      with open(os.environ["SIMWEB_OUT"] + "/summary.json", "w") as file:
          json.dump({"settling_time": settled}, file)
      END
  - id: report
    inputs: {results: simulate}
    run: cat {{ inputs.results }}/units.csv{% endverbatim %}
