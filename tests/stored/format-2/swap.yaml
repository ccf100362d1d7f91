model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: pairs.jsonl, items: pairs.jsonl, id: id, credit: model-written and model-labelled}
prompt:
  template: "First: {{a}}\nSecond: {{b}}\nBetter:"
judge:
  criteria:
    - {name: better, requirement: It helps more., options: {first: 1, second: 0}, not_applicable: false}
items: {count: 3}
examples: {sets: 1, shots: 2}
vary: {swap: [a, b], option_order: reverse, cross: one-at-a-time}
scoring: {verify: 1}
