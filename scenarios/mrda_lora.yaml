# Needs the extra fedpriv[pretrained], and downloads a model of 350 MB.
description: Eight speakers fine-tune a language model on what they said in meetings
rounds: 4
data: {name: mrda, task: language_model, min_words: 5, max_tokens: 24, max_test_records: 100}
partition: {kind: by_owner, clients: 8, records_per_client: 16}
model: {pretrained: distilbert/distilgpt2, train: lora, lora: {rank: 8}}
training: {optimizer: adam, learning_rate: 0.01, batch_size: 4, epochs: 1}
attacks:
  - {name: membership, id: members-server, observer: server, victim: all}
  - {name: membership, id: members-public, observer: public, victim: all}
  - {name: reidentification, observer: server, known_records: 20}
  - {name: participation, observer: server, known_records: 20, outsiders: 8}
