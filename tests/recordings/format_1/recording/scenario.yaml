name: stored
seed: 0
rounds: 2
evaluate_every: 1
device: auto
data:
  path: /tmp/study/data.npz
  task: classification
  local_persons: false
  similar_persons: one
  drop: []
  drop_unlabelled: false
  test_fraction: 0.2
  categorical: []
  categories: {}
  ranges: {}
  missing: []
  values: {}
  class_is_person: false
partition:
  kind: iid
  clients: 2
  records_per_client: 30
model:
  name: logistic
training:
  optimizer: sgd
  learning_rate: 0.05
  batch_size: 10
  momentum: 0.0
  weight_decay: 0.0
  loss: cross_entropy
  clients: sequential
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
    noise_multiplier: 1.0
    unit: record
    clipping: per_record
attacks:
- name: membership
  id: server
  observer: server
  victim: 0
  method: trajectory
- name: membership
  id: participant
  observer: participant
  victim: 0
  method: trajectory
- name: membership
  id: public
  observer: public
  victim: 0
  method: loss
evaluation:
  groups: []
  alone: false
limits:
  epsilon: {}
  observer: server
  max_score: {}
  no_leak: []
recording:
  enabled: true
  observers: [server, participant]
  victims: all
