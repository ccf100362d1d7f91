# A mock endpoint wrote the replies.
model: {id: mock, hosted: true}
data: {pool: graded.jsonl, items: graded.jsonl, id: id, credit: model-written and model-labelled}
prompt:
  template: "Reply: {{reply}}\nGrade:"
judge:
  criteria:
    - {name: helpfulness, requirement: It helps., scale: {min: 1, max: 5}, weight: 3}
    - {name: polite, requirement: It is polite., weight: 1}
  calls: all-in-one
items: {count: 5, reserve: 3}
examples: {sets: 1, shots: 2}
