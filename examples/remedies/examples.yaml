# Does sorting or voting help with few-shot examples? ../README.md says where to get the data.
name: examples
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  pool: ../data/trec/train.jsonl
  items: ../data/trec/test.jsonl
  label: label
  credit: TREC, Li and Roth 2002
prompt:
  template: "Question: {{sentence}}\nAnswer type:"
  choices: {0: description, 1: entity, 2: abbreviation, 3: person, 4: location, 5: number}
items: {count: 60, reserve: 150}
examples: {sets: 1, shots: 12}
orders: [forward, {shuffle: 9}]
zero_shot: false
