# Each client takes one step on eight digits, and the server reads all eight out of the upload.
# So does the other client, from nothing but the global models.
name: pixels_in_gradients
description: Training images, pixel for pixel, from one upload
seed: 0
rounds: 1
data: {name: mnist-5k}
partition: {kind: iid, clients: 2, records_per_client: 8}
model: {name: shokri_mlp}
training: {optimizer: sgd, learning_rate: 0.05, batch_size: 8, steps: 1}
strategy: {name: fedavg}
attacks:
  - {name: gradient_leakage, id: by-server, observer: server, victim: 0}
  - {name: gradient_leakage, id: by-participant, observer: participant, attacker: 1, victim: 0}
