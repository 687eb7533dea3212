# Shokri and Shmatikov's private variant. `fedpriv check` prices it without training.
name: shokri2015_sparse_vector
description: Selective sharing at ε = 1 a parameter, which is ε = 10,550 a round
seed: 0
rounds: 32
data: {name: mnist}
partition: {kind: iid, clients: 90, records_per_client: 600}
model: {name: shokri_cnn}
training: {optimizer: sgd, learning_rate: 0.2, batch_size: 32, epochs: 1}
strategy: {name: dssgd}
privacy:
  selective:
    select: sparse_vector
    upload_fraction: 0.1
    epsilon_per_parameter: 1
    bound: 0.003
    threshold: 0.0001
