# A mock endpoint wrote the replies.
model: {id: mock, hosted: true}
data: {pool: replies.csv, items: replies.csv, id: id, credit: model-written and model-labelled}
prompt:
  template: "Question: {{question}}\nReply: {{reply}}"
  reply: '{"reason": {{reason | tojson}}, "score": {{answer}}}'
  messages:
    - {role: system, content: "Grade the reply from 1 to 5. Answer in JSON."}
    - examples
    - {role: user, content: "{{item}}"}
judge:
  criteria: [{name: helpfulness, scale: {min: 1, max: 5}}]
items: {count: 4}
examples: {sets: 1, shots: 2}
generation:
  extract: {json: score}
