# The judge of docs/judges.md, after a change: its examples now show each grade once.
# ../README.md says where to get the data.
name: sfres naturalness
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  pool: ../data/sfres/sfres.json
  items: ../data/sfres/sfres.json
  id: doc_id
  credit: SFRES, Wen et al. 2015; ratings by Novikova et al. 2017; via UniEval
prompt:
  template: "Utterance: {{system_output}}\nGrade:"
judge:
  criteria:
    - name: naturalness
      requirement: A native speaker could have said it. 1 is broken English, and 6 is perfect.
      scale: {min: 1, max: 6}
      round: nearest
      label: scores.naturalness
items: {count: 100}
examples: {sets: 2, shots: 6, select: balanced}
zero_shot: false
scoring: {verify: 2}
