# Each class is one person, so a likeness of a class is a likeness of an individual.
name: faces_gan
description: A malicious participant draws the face of someone whom only the other party has seen
seed: 0
rounds: 30
data: {name: orl-faces}
partition:
  kind: by_label
  labels:
    - [s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, s14, s15, s16, s17, s18, s19, s20]
    - [s21, s22, s23, s24, s25, s26, s27, s28, s29, s30, s31, s32, s33, s34, s35, s36, s37, s38, s39, s40]
model: {name: mlp, hidden: [64]}
training: {optimizer: sgd, learning_rate: 0.005, batch_size: 8, epochs: 2}
strategy: {name: fedavg}
attacks:
  - {name: gan, observer: participant, attacker: 1, victim: 0, target_class: s5, steps: 2}
