name: stored
seed: 0
rounds: 2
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
  options: {}
  fraction: 1.0
  dropout: 0.0
  schedule: round_robin
  download_fraction: 1.0
privacy:
  delta: 1.0e-05
  accountant: prv
  secure_aggregation: false
  dp_sgd:
    clip_norm: 1.0
    noise_multiplier: 2.0
    clipping: per_record
attacks:
- name: membership
  observer: public
  victim: 0
  method: loss
limits:
  epsilon: {}
  observer: server
  max_score: {}
  no_leak: []
