rounds: 100
data: {name: mnist}
partition: {kind: iid, clients: 1000}
model: {name: shokri_mlp}
training: {learning_rate: 0.05, batch_size: 20}
strategy: {name: fedavg, fraction: 0.1}
privacy:
  client_dp: {clip_norm: 1, noise_multiplier: 1}
