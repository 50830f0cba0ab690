# The Van der Pol oscillator, x'' - mu (1 - x^2) x' + x = 0: how do the amplitude and the period
# of its limit cycle depend on the damping mu?
name: oscillator
params: {dt: 0.02, duration: 60}
tasks:
  - id: prepare
    run: python3 prepare.py
  - id: simulate
    inputs: {start: prepare}
    sweep:
      grid: {mu: [0.5, 1, 2], x0: [0.1, 1]}
    run: python3 simulate.py --mu {{ mu }} --x0 {{ x0 }} --dt {{ dt }} --duration {{ duration }} {{ inputs.start }}
    resources: {cpus: 1, time: 10m}
  - id: merge
    inputs: {results: simulate}
    run: python3 merge.py {{ inputs.results }}
