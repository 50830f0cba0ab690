# Learns a particle's potential energy from as few costly calculations as it can.
#   simweb submit workflow.yaml --wait
# To label on a cluster, give that task `requires: {host: NAME}`.
name: active-learning
params: {tolerance: 0.02, batch: 8, temperature: 0.4, rounds: 15}
repeat: {until: train.error < tolerance, max: "{{ rounds }}"}
tasks:
  - id: explore
    sweep: {count: 2}
    inputs: {model: previous.train}
    run: python3 explore.py {{ inputs.model }} {{ temperature }} {{ unit_seed }}
  - id: select
    inputs: {model: previous.train, walks: explore}
    run: python3 choose.py {{ inputs.model }} {{ inputs.walks }} {{ batch }}
  - id: label
    sweep: {from: select/chosen.csv}
    resources: {time: 10m}
    run: python3 label.py {{ x }} {{ y }}
  - id: train
    inputs: {model: previous.train, labels: label}
    run: python3 train.py {{ inputs.model }} {{ inputs.labels }}
