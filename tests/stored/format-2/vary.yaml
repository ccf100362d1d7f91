model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  choices: [billing, shipping, account]
  options: {}
items: {count: 3}
examples: {sets: 1, shots: 2}
vary:
  option_order: cyclic
  template:
    ticket: "Ticket: {{ticket}}\n{{options}}\nTeam:"
    question: "{{ticket}}\nWhich team takes this?\n{{options}}\nAnswer:"
  instruction: {none: "", route: Route the ticket.}
  cross: one-at-a-time
scoring: {verify: 2}
