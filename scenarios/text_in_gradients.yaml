# Each of two speakers fine-tunes distilgpt2 for one step on eight things that they said in meetings.
# The server reads the victim's sentences out of its upload. It needs fedpriv[pretrained].
name: text_in_gradients
description: Training sentences, word for word, from one upload
seed: 0
rounds: 1
data: {name: mrda, task: language_model, min_words: 5, max_test_records: 100}
partition: {kind: by_owner, clients: 2, records_per_client: 8}
model: {pretrained: distilbert/distilgpt2, train: all}
training: {optimizer: sgd, learning_rate: 0.001, batch_size: 8, steps: 1}
strategy: {name: fedavg}
attacks:
  - {name: gradient_leakage, method: span, observer: server, victim: 0}
