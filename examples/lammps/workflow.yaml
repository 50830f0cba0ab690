# A Lennard-Jones melt in LAMMPS. Its results come from the log, with no script.
name: melt
params: {cutoff: 2.5, steps: 1500}
tolerances:
  "*.seconds": ignore
tasks:
  - id: melt
    sweep:
      grid: {temperature: [1.5, 2.0], density: [0.7, 0.8]}
      count: 6
    run: >-
      lmp -in in.melt -var seed {{ unit_seed }} -var cutoff {{ cutoff }} -var steps {{ steps }}
      -var temperature {{ temperature }} -var density {{ density }}
    results:
      pressure: {column: Press, take: mean, skip: 50%, required: true}
      energy: {column: PotEng, take: mean, skip: 50%}
      temperature: {column: Temp, take: mean, skip: 50%}
      seconds: {pattern: 'Loop time of (\S+)'}
    cache: true
