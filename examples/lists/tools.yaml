# Does the order of the tools change which one is called? Run tools.py first, to make the data.
name: tools
model: {id: SmolLM2-135M-Instruct, hosted: true}
data:
  items: tools.jsonl
  label: gold_name
  credit: Berkeley Function Calling Leaderboard, Patil et al.
prompt:
  template: "{{request}}"
  tools: tools
generation:
  max_tokens: 200
  repairs: 0
  request: {tool_choice: required, parallel_tool_calls: false}
items: {count: 40}
vary:
  order:
    tools: cyclic
