# Shokri and Shmatikov (CCS 2015), with their convolutional network. More rounds gain a little.
name: shokri2015_cnn
description: Selective sharing on MNIST with the paper's convolutional network
seed: 0
rounds: 6
data: {name: mnist}
partition: {kind: iid, clients: 90, records_per_client: 600}
model: {name: shokri_cnn}
training: {optimizer: sgd, learning_rate: 0.2, batch_size: 32, epochs: 1}
strategy: {name: dssgd}
privacy:
  selective: {upload_fraction: 0.1, select: largest}
