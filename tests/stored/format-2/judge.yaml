model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: replies.csv, items: replies.csv, id: id, credit: model-written and model-labelled}
prompt:
  template: "Reply: {{reply}}\nGrade:"
judge:
  criteria:
    - {name: helpfulness, requirement: It helps., scale: {min: 1, max: 10}}
  panel: [x, y]
items: {count: 2}
examples: {sets: 1, shots: 2}
scoring: {verify: 2}
