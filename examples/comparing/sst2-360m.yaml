# One of four studies to compare in one report. ../README.md says where to get the data.
name: SST-2
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  pool: ../data/glue/sst2/train-00000-of-00001.parquet
  items: ../data/glue/sst2/validation-00000-of-00001.parquet
  id: idx
  label: label
  credit: SST-2, Socher et al. 2013; GLUE, Wang et al. 2019
prompt:
  template: "Review: {{sentence | trim}}\nSentiment:"
  choices: [negative, positive]
items: {count: 60}
examples: {sets: 2, shots: 4}
orders: 3
zero_shot: false
scoring: {verify: 4}
