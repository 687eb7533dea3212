# Run with `fedpriv sweep participant_vs_record`. Every variant has the same writers and digits.
name: participant_vs_record
description: Seven set-ups against attacks on a class, a writer and a record
seed: 0
rounds: 20
data: {name: mnist}
partition: {kind: by_owner, clients: 100}
model: {name: mlp, hidden: [64]}
training: {optimizer: sgd, learning_rate: 0.4, batch_size: 32, epochs: 1}
strategy: {name: fedavg}
attacks:
  - {name: gan, id: class, observer: participant, target_class: 3}
  - {name: reidentification, id: whose-upload, observer: server}
  - {name: participation, id: took-part-server, observer: server}
  - {name: participation, id: took-part-participant, observer: participant}
  - {name: membership, id: record, observer: server, victim: all}
  - {name: gradient_leakage, id: copied, method: imprint, observer: server, isolate: true, rounds: 10}
sweep:
  seeds: [0, 1, 2]
  variants:
    no_defence: {}
    selective_sharing:
      privacy.selective: {upload_fraction: 0.1, select: largest}
    secure_aggregation:
      privacy.secure_aggregation: true
    record_dp:
      privacy.dp_sgd: {clip_norm: 1.0, target_epsilon: 4}
    participant_dp_at_server:
      privacy.client_dp: {clip_norm: 0.3, target_epsilon: 4, noise_at: server}
    participant_dp_distributed:
      privacy.secure_aggregation: true
      privacy.client_dp: {clip_norm: 0.3, target_epsilon: 4, noise_at: distributed}
    participant_dp_at_client:
      privacy.client_dp: {clip_norm: 0.03, target_epsilon: 4, noise_at: client}
