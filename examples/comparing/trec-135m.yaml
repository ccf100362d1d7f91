# One of four studies to compare in one report. ../README.md says where to get the data.
name: TREC
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  pool: ../data/trec/train.jsonl
  items: ../data/trec/test.jsonl
  label: label
  credit: TREC question types, Li and Roth 2002
prompt:
  template: "Question: {{sentence}}\nType:"
  choices: {0: description, 1: entity, 2: expression, 3: human, 4: location, 5: number}
items: {count: 60}
examples: {sets: 2, shots: 6}
orders: 3
zero_shot: false
scoring: {verify: 4}
