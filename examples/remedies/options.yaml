# The same for the options of a multiple-choice question.
name: options
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  items: ../data/trec/test.jsonl
  label: label
  credit: TREC, Li and Roth 2002
prompt:
  template: "What does the question ask for?\n{{options}}\nQuestion: {{sentence}}\nLetter:"
  choices: {0: description, 1: entity, 2: abbreviation, 3: person, 4: location, 5: number}
  options: {}
items: {count: 60, reserve: 150}
vary: {option_order: cyclic}
