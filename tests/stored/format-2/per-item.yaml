model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data: {items: own.jsonl, id: id, label: label, credit: model-written and model-labelled}
prompt: {choices: ["no", "yes"]}
examples:
  per_item:
    mode: k-shot
    k: 2
    global: [{question: "Is snow cold?", answer: "yes"}]
scoring: {verify: 2}
