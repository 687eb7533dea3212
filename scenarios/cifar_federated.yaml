description: Five clients train on CIFAR-100; each observer tests which records the first one holds
seed: 0
rounds: 15
data: {name: cifar100-pca50}
partition: {kind: iid, clients: 5, records_per_client: 2000}
model: {name: mlp, hidden: [128]}
training: {optimizer: adam, learning_rate: 0.01, batch_size: 64, epochs: 2}
attacks:
  - {name: membership, observer: public, method: loss}
  - {name: membership, observer: public, method: rmia}
  - {name: membership, observer: participant, method: trajectory}
  - {name: membership, observer: server, method: trajectory}
  - {name: attribute, observer: public, column: 0}
  - {name: attribute, observer: server, column: 0}
