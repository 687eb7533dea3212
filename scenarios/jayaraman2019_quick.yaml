description: "Jayaraman and Evans (2019): a few cells of jayaraman2019, in a few minutes (a sweep)"
seed: 0
# One client and one long round make central training: the optimizer starts afresh each round.
rounds: 1
# A large test split steadies the accuracy loss, which is a ratio of two low accuracies.
data: {name: cifar100-pca50, test_fraction: 0.5}
partition: {kind: iid, clients: 1, records_per_client: 10000}
model: {name: logistic}
training: {optimizer: adam, learning_rate: 0.01, batch_size: 200, epochs: 100}
strategy: {name: fedavg}
privacy:
  accountant: rdp
  dp_sgd: {clip_norm: 1, target_epsilon: 10}
attacks:
  - {name: membership, observer: public, method: loss}
  - {name: attribute, observer: public, column: 0, candidates: 10000}
sweep:
  variants:
    regression:
      grid:
        privacy.accountant: [naive, advanced, zcdp, rdp]
        privacy.dp_sgd.target_epsilon: [1, 10, 1000]
    regression_batch_clipping:
      privacy.dp_sgd.clipping: batch
    network:
      model: {name: mlp, hidden: [256, 256]}
      grid: {privacy.dp_sgd.target_epsilon: [10, 1000]}
