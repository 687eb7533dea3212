name: writers
description: The server recognises 100 real MNIST writers by their uploads.
seed: 0
rounds: 20
data: {name: mnist}
# The attacks hold back a third of each writer's digits, and the server is given those.
partition: {kind: by_owner, clients: 100}
model: {name: mlp, hidden: [64]}
training: {optimizer: sgd, learning_rate: 0.4, batch_size: 32, epochs: 1}
strategy: {name: fedavg}
attacks:
  - {name: participation, observer: server}
  - {name: reidentification, observer: server}
