model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  template: "Ticket: {{ticket}}\nTeam:"
  choices: [billing, shipping, account]
items: {count: 3}
examples: {sets: 2, shots: 2}
scoring: {verify: 2}
