name: audit_record
description: Audit one Gaussian step of DP-SGD, whose true ε is 4.89, with 20,000 gradient canaries.
seed: 0
rounds: 1
data: {name: mnist-5k}
partition: {kind: iid, clients: 2, records_per_client: 500}
model: {name: shokri_mlp}
# The batch is as large as a client, so the one step samples every record.
training: {optimizer: sgd, learning_rate: 1.0, batch_size: 500, steps: 1}
privacy:
  delta: 1.0e-6
  dp_sgd: {clip_norm: 1.0, noise_multiplier: 1.0}
attacks:
  - {name: audit, unit: record, observer: server, canaries: 20000}
  # An ordinary attack, to set beside the worst case.
  - {name: membership, observer: server}
