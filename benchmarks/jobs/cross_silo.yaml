rounds: 10
data: {name: mnist}
partition: {kind: iid, clients: 10}
model: {name: shokri_mlp}
training: {learning_rate: 0.05, batch_size: 60}
privacy:
  dp_sgd: {clip_norm: 1, noise_multiplier: 1}
