name: audit_participant
description: Audit participant-level DP at ε = 8, with 1,000 canary clients sampled over 40 rounds.
seed: 0
rounds: 40
data: {name: mnist-5k}
partition: {kind: iid, clients: 200, records_per_client: 20}
model: {name: logistic}
training: {optimizer: sgd, learning_rate: 0.2, batch_size: 20, epochs: 1}
strategy: {name: fedavg, fraction: 0.25}
privacy:
  client_dp: {clip_norm: 0.5, target_epsilon: 8, noise_at: server}
attacks:
  - {name: audit, unit: participant, observer: public, canaries: 1000}
