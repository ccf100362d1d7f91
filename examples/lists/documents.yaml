# Does it matter where the passage with the answer stands? ../README.md says where to get the data.
name: documents
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  items: ../data/nq-10docs/items.jsonl
  label: answers
  credit: Natural Questions and Wikipedia, via Liu et al. 2024
prompt:
  template: |-
    {% for d in documents %}Document {{loop.index}} ({{d.title}}): {{d.text}}
    {% endfor %}
    Question: {{question}}?
    Short answer:
generation: {match: contains, max_tokens: 96, repairs: 0, extract: first-line}
items: {count: 30}
vary:
  order:
    documents: {move: gold_index, to: [1, 5, 10]}
