name: walks
params: {steps: 100}
tasks:
  - id: walk
    type: random-walk
    settings: {walkers: 4500, steps: "{{ steps }}"}
  - id: pack
    type: pack
    inputs: {files: walk.histogram}
