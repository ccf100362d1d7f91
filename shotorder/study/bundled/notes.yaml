# Each question comes with four notes, and one of them has the answer.
name: notes
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data:
  items: notes.jsonl
  id: id
  label: room
  credit: invented for shotorder, and written to show the effect
prompt:
  template: |-
    {% for note in notes %}{{note}}
    {% endfor %}Question: {{question}}
    Answer: In the
  choices: [kitchen, garage, attic, office]
items: {count: 70, reserve: 90}
vary:
  order:
    notes: [forward, {shuffle: 6}]
scoring: {verify: 4}
