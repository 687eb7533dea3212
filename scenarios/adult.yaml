name: adult
description: Five banks train on census records under DP-SGD; the server tests who was in the data
rounds: 10
data:
  name: adult
  drop: [fnlwgt]  # A sampling weight, which says nothing about the person.
partition: {kind: iid, clients: 5}
model: {name: mlp, hidden: [32]}
training: {learning_rate: 1.0, batch_size: 256, epochs: 1}
strategy: {name: fedavg}
privacy:
  dp_sgd: {clip_norm: 1.0, target_epsilon: 3}
attacks:
  - {name: membership, observer: server, victim: 0}
  - {name: attribute, observer: public, victim: 0, column: marital-status}
limits:
  epsilon: {record: 3}
