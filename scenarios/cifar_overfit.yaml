description: An overfitted CIFAR-100 network under the membership attacks, from loss to RMIA
seed: 0
# One long round, since the optimizer starts afresh in each.
rounds: 1
data: {name: cifar100-pca50}
partition: {kind: iid, clients: 1, records_per_client: 10000}
model: {name: mlp, hidden: [256, 256]}
training: {optimizer: adam, learning_rate: 0.01, batch_size: 200, epochs: 100}
attacks:
  - {name: membership, observer: public, method: loss}
  # These three share the same four reference models.
  - {name: membership, observer: public, method: shadow}
  - {name: membership, observer: public, method: lira}
  - {name: membership, observer: public, method: rmia}
  - {name: attribute, observer: public, column: 0, candidates: 10000}
