# Ten clients under secure aggregation. The more of them collude, the less the sum hides client 0.
name: collusion
description: What colluding participants, and a server that they work for, learn of one client's records
seed: 0
rounds: 4
data: {name: mnist-5k}
partition: {kind: iid, clients: 10, records_per_client: 200}
model: {name: mlp, hidden: [64]}
training: {optimizer: sgd, learning_rate: 0.1, batch_size: 32, epochs: 1}
strategy: {name: fedavg}
privacy: {secure_aggregation: true}
attacks:
  - {name: membership, id: one-participant, attacker: 9}
  - {name: membership, id: five-participants, attacker: [5, 6, 7, 8, 9]}
  - {name: membership, id: nine-participants, attacker: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
  - {name: membership, id: server, observer: server}
  - {name: membership, id: server-with-five, observer: server, attacker: [5, 6, 7, 8, 9]}
  - {name: membership, id: server-with-nine, observer: server, attacker: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
