name: hospitals
description: Four hospitals predict heart disease together, and choose a defence
rounds: 10
data: {name: heart-disease}
model: {name: logistic}
training: {learning_rate: 0.5, batch_size: 64, steps: 5}
evaluation:
  metric: auc
  groups: [sex, age >= 65]
  alone: true
attacks:
  - {name: membership, id: patient-by-coordinator, observer: server, victim: all}
  - {name: membership, id: patient-by-site, observer: participant, attacker: Cleveland, victim: all}
  - {name: membership, id: patient-by-public, observer: public, victim: all}
  # Which sites have many patients with angina on exercise?
  - {name: property, id: site-by-coordinator, observer: server, column: exang, rounds: 3}
limits:
  epsilon: {record: 3}  # The data have one record for each patient.
  min_utility: 0.8
sweep:
  seeds: [0, 1, 2]
  subject: patient
  require: recommendation
  variants:
    No defence: {}
    Secure sum: {privacy.secure_aggregation: true}
    Noise at ε = 8: {privacy.dp_sgd.target_epsilon: 8}
    Noise at ε = 3: {privacy.dp_sgd.target_epsilon: 3}
    Noise at ε = 1: {privacy.dp_sgd.target_epsilon: 1}
    Noise at ε = 3, secure sum: {privacy.dp_sgd.target_epsilon: 3, privacy.secure_aggregation: true}
