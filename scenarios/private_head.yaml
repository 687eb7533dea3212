# Needs the extra fedpriv[pretrained], and downloads a model of 47 MB.
description: Four clients train a new last layer on a frozen ResNet-18, under DP-SGD
rounds: 30
data: {name: mnist-5k}
partition: {kind: iid, clients: 4, records_per_client: 800}
model: {pretrained: microsoft/resnet-18, train: head, image_size: 64}
training: {learning_rate: 0.8, batch_size: 100, epochs: 1}
privacy:
  dp_sgd: {clip_norm: 1.0, target_epsilon: 8}
attacks:
  - {name: membership, observer: server, victim: 0}
  - {name: membership, observer: public, victim: 0}
