# Does the order of the premises change a deduction? ../README.md says where to get the data.
name: premises
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  items: ../data/prontoqa/dev.jsonl
  label: label
  credit: ProntoQA, Saparov and He 2023
prompt:
  template: "{{premises | join(' ')}}\nQuestion: {{question}}\nAnswer:"
  choices: ["True", "False"]
items: {count: 80}
vary:
  order:
    premises: [forward, reverse, {shuffle: 1}]
scoring: {verify: 4}
