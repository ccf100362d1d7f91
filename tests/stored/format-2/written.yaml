# A mock endpoint wrote the replies.
model: {id: mock, hosted: true}
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  template: "Ticket: {{ticket}}\nTeam:"
  choices: [billing, shipping, account]
items: {count: 6, reserve: 3}
examples: {sets: 1, shots: 2}
generation:
  repeats: 2
  request: {top_p: 0.9, repetition_context: 64}
