# Secure aggregation hides each upload from a server that follows the protocol. This server does
# not. `fedpriv sweep malicious_server` tries the defences that might stop it.
name: malicious_server
description: A server that picks the weights copies training images out of a secure sum
seed: 0
rounds: 8
data: {name: mnist-5k}
partition: {kind: iid, clients: 20, records_per_client: 100}
model: {name: shokri_mlp}
training: {optimizer: sgd, learning_rate: 0.05, batch_size: 20, epochs: 1}
strategy: {name: fedavg}
privacy: {secure_aggregation: true}
attacks:
  - {name: gradient_leakage, id: copies-curious, observer: server, victim: 0}
  - {name: gradient_leakage, id: copies-malicious, observer: server, victim: 0, method: imprint, isolate: true}
  - {name: membership, id: members-curious, observer: server, victim: 0}
  - {name: membership, id: members-malicious, observer: server, victim: 0, method: active, isolate: true, rounds: 4}
sweep:
  variants:
    secure_aggregation: {}
    same_model_check:
      privacy.same_model_check: true
    noise_at_server:
      privacy.client_dp: {clip_norm: 0.3, target_epsilon: 8, noise_at: server}
    dp_sgd:
      privacy.dp_sgd: {clip_norm: 1.0, target_epsilon: 8}
