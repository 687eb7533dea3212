# Record-level DP hides each digit, but not what the digits of a class have in common.
name: gan_under_dp
description: The class still leaks under DP-SGD, while its records do not
seed: 0
rounds: 40
data: {name: mnist-5k}
partition: {kind: by_label, labels: [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]], records_per_client: 1500}
model: {name: shokri_mlp}
training: {optimizer: sgd, learning_rate: 0.03, batch_size: 64, epochs: 1}
strategy: {name: fedavg}
privacy:
  dp_sgd: {clip_norm: 1.0, target_epsilon: 2}
attacks:
  - {name: gan, observer: participant, attacker: 1, victim: 0, target_class: 3}
  - {name: membership, observer: participant, attacker: 1, victim: 0}
