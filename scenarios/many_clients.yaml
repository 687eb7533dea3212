name: many_clients
description: 1,000 small clients under participant-level DP, with the noise added by the server.
seed: 0
rounds: 100
data: {name: mnist}
partition: {kind: iid, clients: 1000, records_per_client: 55}
model: {name: shokri_mlp}
training: {learning_rate: 0.05, batch_size: 20, epochs: 1}
strategy: {name: fedavg, fraction: 0.1}
privacy:
  client_dp: {clip_norm: 1.0, noise_multiplier: 1.0, noise_at: server}
attacks:
  # The guarantee holds against the public, and not against the server, which sees each upload.
  - {name: membership, method: loss, observer: public}
  - {name: membership, method: trajectory, observer: server}
