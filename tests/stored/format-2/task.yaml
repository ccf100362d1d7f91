model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
task: tickets-task.yaml
data: {credit: model-written and model-labelled}
items: {count: 2}
examples: {sets: 1, shots: 2}
scoring: {verify: 2}
