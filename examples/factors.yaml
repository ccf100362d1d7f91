# Five arbitrary choices, crossed. README.md says where to get the data.
name: SST-2, five factors
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  pool: data/glue/sst2/train-00000-of-00001.parquet
  items: data/glue/sst2/validation-00000-of-00001.parquet
  id: idx
  label: label
  credit: SST-2, Socher et al. 2013; GLUE, Wang et al. 2019
prompt:
  options: {from: [negative, positive]}
items: {count: 48}
examples: {sets: 2, shots: 4}
orders: [forward, reverse]
zero_shot: false
vary:
  option_order: reverse
  choices: {plain: [negative, positive], taste: [bad, good]}
  template:
    review: "Review: {{sentence | trim}}\n{{options}}\nSentiment:"
    question: "{{sentence | trim}}\nHow was the film?\n{{options}}\nAnswer:"
scoring: {verify: 32}
