# The first stage: a Lennard-Jones liquid at 4 points, with 4 seeds each. Its states are kept for later runs.
name: equilibrate
params: {steps: 2000}
tasks:
  - id: equil
    sweep:
      grid: {temperature: [1.0, 1.5], density: [0.7, 0.8]}
      count: 4
    run: >-
      lmp -in in.equil -var seed {{ unit_seed }} -var steps {{ steps }}
      -var temperature {{ temperature }} -var density {{ density }}
    outputs: [state.restart]
    results:
      pressure: {column: Press, take: mean, skip: 50%, required: true}
