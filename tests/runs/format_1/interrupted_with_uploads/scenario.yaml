name: stored
seed: 0
rounds: 3
evaluate_every: 1
device: auto
data:
  name: mnist-5k
  drop: []
  test_fraction: 0.2
  categorical: []
  categories: {}
  ranges: {}
  missing: []
  class_is_person: false
partition:
  kind: iid
  clients: 2
  records_per_client: 30
model:
  name: mlp
  hidden: [1]
training:
  optimizer: sgd
  learning_rate: 0.05
  batch_size: 64
  momentum: 0.0
  weight_decay: 0.0
  loss: cross_entropy
strategy:
  name: dssgd
  options: {}
  fraction: 1.0
  dropout: 0.0
  schedule: round_robin
  download_fraction: 0.5
privacy:
  delta: 1.0e-05
  accountant: prv
  secure_aggregation: false
  client_dp:
    clip_norm: 1.0
    noise_multiplier: 0.01
    noise_at: client
attacks:
- name: membership
  observer: server
  victim: 0
- name: membership
  observer: participant
  victim: 0
limits:
  epsilon: {}
  observer: server
  max_score: {}
  no_leak: []
