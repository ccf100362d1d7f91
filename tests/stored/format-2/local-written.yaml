model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  template: "Ticket: {{ticket}}\nTeam:"
items: {count: 2}
examples: {sets: 1, shots: 3}
zero_shot: false
generation: {max_tokens: 6}
