name: parkinsons
description: Four clinics predict a symptom score from patients' voices; the server tests who took part
rounds: 150
# Regression on total_UPDRS, split by patient. motor_UPDRS is part of that score, and is left out.
data: {name: parkinsons}
partition: {kind: iid, clients: 4}
model: {name: linear}
# One step on all of a clinic's records, since clinics of a few patients each would drift apart.
training: {learning_rate: 0.2, batch_size: 2000, steps: 1}
strategy: {name: fedavgm, options: {server_momentum: 0.93}}
attacks:
  - {name: membership, observer: server, victim: all}
