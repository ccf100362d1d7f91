# The same for retrieved passages. documents.py writes its data.
name: documents
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  items: documents.jsonl
  label: answers
  credit: Natural Questions and Wikipedia, via Liu et al. 2024
prompt:
  template: |-
    {% for d in documents %}Document {{loop.index}} ({{d.title}}): {{d.text}}
    {% endfor %}
    Question: {{question}}?
    Short answer:
generation: {match: contains, max_tokens: 128, repairs: 0, extract: first-line}
items: {count: 20, reserve: 50}
vary:
  order: {documents: cyclic}
