# Name a headline's topic, with four examples in all 24 orders. Needs no data download.
name: headlines
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data:
  pool: headlines.csv
  items: headlines.csv
  id: id
  label: topic
  split: {items: 0.9}
  credit: invented headlines, model-written and model-labelled for shotorder
prompt:
  template: "Headline: {{headline}}\nTopic:"
  choices: [sports, business, science, politics]
items: {count: 48, reserve: 120}
examples: {sets: 1, shots: 4}
orders: all
scoring: {verify: 4}
