# A mock endpoint wrote the replies.
model: {id: mock, hosted: true}
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  template: "Ticket: {{ticket}}\nTeam:"
  choices: [billing, shipping, account]
items: {count: 8, reserve: 4}
examples: {sets: 2, shots: 3}
