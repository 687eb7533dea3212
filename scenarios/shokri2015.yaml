# Shokri and Shmatikov (CCS 2015), with their perceptron. For the paper's other rows:
#   --set privacy.selective.upload_fraction=0.01   (or 0.001)
#   --set strategy.name=standalone
name: shokri2015
description: Selective sharing on MNIST, as 90 participants upload the largest tenth of each update
seed: 0
rounds: 30
evaluate_every: 5
data: {name: mnist}
partition: {kind: iid, clients: 90, records_per_client: 600}
model: {name: shokri_mlp}
training: {optimizer: sgd, learning_rate: 0.3, batch_size: 32, epochs: 1}
strategy: {name: dssgd}
privacy:
  selective: {upload_fraction: 0.1, select: largest, bound: 0.015}
