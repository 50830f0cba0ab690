# The heat equation on a plate. The solver needs NumPy and h5py, prints a table, and writes a field.
name: heat
params: {diffusivity: 1, tolerance: 1e-10}
tolerances:
  "*": {rtol: 1e-6, atol: 1e-8}
  "*.iterations": ignore
tasks:
  - id: solve
    sweep:
      grid: {cells: [32, 64, 128]}
    run: python3 solve.py --cells {{ cells }} --diffusivity {{ diffusivity }} --tolerance {{ tolerance }}
    outputs: [field.h5]
    results:
      peak: {file: field.h5, field: u, take: max, required: true}
      heat: {column: heat}
      iterations: {column: iterations, take: sum}
    cache: true
