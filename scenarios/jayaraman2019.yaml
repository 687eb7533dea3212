description: "Jayaraman and Evans (2019): what each accountant's ε costs and leaks (a sweep)"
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
      grid: &accountants
        privacy.accountant: [naive, advanced, zcdp, rdp]
        privacy.dp_sgd.target_epsilon: &epsilons [0.01, 0.1, 1, 10, 100, 1000]
    regression_batch_clipping:
      privacy.dp_sgd.clipping: batch
      grid: {privacy.dp_sgd.target_epsilon: *epsilons}
    regression_no_dp:
      privacy.dp_sgd: null
    network:
      model: &network {name: mlp, hidden: [256, 256]}
      grid: *accountants
    network_batch_clipping:
      model: *network
      privacy.dp_sgd.clipping: batch
      grid: {privacy.dp_sgd.target_epsilon: *epsilons}
    network_no_dp:
      model: *network
      privacy.dp_sgd: null
