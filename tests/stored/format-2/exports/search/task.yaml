# The prompts hold their examples and any chat template already. Run:
# lm_eval --model hf --model_args pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,revision=12fd25f77366fa6b3b4b768ec3050bf629380bac,dtype=float32,add_bos_token=False --tasks exported --device cpu --include_path exports/search
task: exported
dataset_path: json
dataset_kwargs:
  data_files:
    test: exports/search/items.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: prompt
doc_to_choice: choices
doc_to_target: gold
target_delimiter: ' '
num_fewshot: 0
metric_list:
- metric: acc
  aggregation: mean
  higher_is_better: true
