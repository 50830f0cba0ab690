# The second stage: shear each state at each rate, average over the seeds, and plot.
# In this folder, `--source .` sends it alone. simweb's whole checkout has code that reads every parameter, so
# --reuse would take every changed one to count.
#
#   simweb edit "$(simweb submit equilibrate.yaml --source . --wait --id)" --alias equilibrated
#   run=$(simweb submit shear.yaml --source . --wait --id)
#   simweb submit shear.yaml --source . --reuse "$run" --from plot      # after mending plot.py
#   simweb rerun "$run" --reuse "$run" -p title=Thinning                # only the plot
#   simweb rerun "$run" --reuse "$run" -p 'rates=[0.25, 0.5, 1, 2]'     # only the new rate, and the plot
name: shear
params:
  states: "@equilibrated"
  rates: [0.5, 1, 2]
  strain: 10
  timestep: 0.005
  title: Viscosity of a Lennard-Jones liquid
derive:
  steps: round(strain / (rate * timestep))
tasks:
  - id: equil
    from_run: "{{ states }}"
  - id: shear
    sweep: {each: equil, grid: {rate: "{{ rates }}"}}
    inputs: {state: equil}
    run: >-
      lmp -in in.shear -var state {{ inputs.state }}/state.restart -var temperature {{ temperature }}
      -var rate {{ rate }} -var timestep {{ timestep }} -var steps {{ steps }}
    results:
      viscosity: {column: v_viscosity, take: mean, skip: 25%, required: true}
  - id: average
    sweep: {each: shear, by: [temperature, density, rate]}
    inputs: {seeds: shear}
    run: python3 average.py {{ inputs.seeds }} {{ out }}
  - id: plot
    inputs: {averages: average}
    run: python3 plot.py {{ inputs.averages }} {{ title }} {{ out }}
