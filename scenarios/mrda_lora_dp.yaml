# `mrda_lora` under DP-SGD. With so few texts, whole batches and a frozen A keep the noise down.
description: Eight speakers fine-tune a language model, at ε = 8 for each utterance
rounds: 4
data: {name: mrda, task: language_model, min_words: 5, max_tokens: 24, max_test_records: 100}
partition: {kind: by_owner, clients: 8, records_per_client: 16}
model: {pretrained: distilbert/distilgpt2, train: lora, lora: {rank: 8, freeze_a: true}}
training: {optimizer: sgd, learning_rate: 3, batch_size: 16, epochs: 1}
privacy:
  dp_sgd: {clip_norm: 1.0, target_epsilon: 8}
attacks:
  - {name: membership, id: members-server, observer: server, victim: all}
  - {name: reidentification, observer: server, known_records: 20}
