# Two parties share half of each update, with no noise. The second is malicious.
name: mnist_2party
description: A malicious participant draws a digit that only the other party holds
seed: 0
rounds: 40
data: {name: mnist-5k}
partition: {kind: by_label, labels: [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]], records_per_client: 1500}
model: {name: shokri_mlp}
training: {optimizer: sgd, learning_rate: 0.03, batch_size: 64, epochs: 1}
strategy: {name: dssgd, schedule: round_robin}
privacy:
  selective: {upload_fraction: 0.5, select: largest}
attacks:
  - {name: gan, observer: participant, attacker: 1, victim: 0, target_class: 3}
  - {name: membership, observer: participant, attacker: 1, victim: 0}
  - {name: gradient_leakage, observer: participant, attacker: 1, victim: 0}
  - {name: property, observer: participant, attacker: 1, rounds: 1}
