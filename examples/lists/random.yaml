# The same as retrieved.yaml, with one set of random examples for all items.
name: random
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  pool: ../data/banking77/train.jsonl
  items: ../data/banking77/test.jsonl
  label: label
  credit: Banking77, Casanueva et al. 2020
prompt:
  template: "Message: {{text}}\nIntent:"
generation: {max_tokens: 24, repairs: 0}
items: {count: 100}
examples: {select: random, sets: 1, shots: 8}
orders: [forward, reverse]
zero_shot: false
