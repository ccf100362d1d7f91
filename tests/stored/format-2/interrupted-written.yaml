# A mock endpoint wrote the replies, and stopped answering part of the way through.
model: {id: mock, hosted: true}
data: {pool: tickets.csv, items: tickets.csv, id: id, label: team, credit: model-written and model-labelled}
prompt:
  template: "Ticket: {{ticket}}\nTeam:"
  choices: [billing, shipping, account]
items: {count: 3}
examples: {sets: 1, shots: 2}
