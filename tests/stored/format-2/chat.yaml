model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  chat: true
  instruction: Route the ticket.
  template: "Ticket: {{ticket}}\nTeam:"
  choices: [billing, shipping, account]
items: {count: 2}
examples: {sets: 1, shots: [1, 2]}
placements: [system-end, user-start, turns]
scoring: {verify: 3}
