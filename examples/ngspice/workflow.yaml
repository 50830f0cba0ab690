# An RC low-pass filter in ngspice: the netlist is a template, filled in for each unit.
name: rc-filter
tasks:
  - id: simulate
    sweep:
      grid: {r: [1e3, 4.7e3, 22e3], c: [1e-7, 2.2e-6]}
    templates: [rc.cir]
    shell: |
      ngspice -b rc.cir | tee ngspice.log
      python3 summarise.py ngspice.log
    outputs: [rc.cir, response.txt]
