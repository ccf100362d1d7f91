# Later formats refuse both files, and read lists and NaN in another way.
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {pool: unclean.tsv, items: unclean.jsonl, id: id, label: answers}
prompt:
  template: "Review: {{text}}\nMood:"
examples: {sets: 1, shots: 2}
zero_shot: false
generation: {max_tokens: 8}
