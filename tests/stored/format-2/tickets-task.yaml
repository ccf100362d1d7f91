task: tickets
dataset_path: csv
dataset_kwargs: {data_files: {test: tickets.csv}}
test_split: test
output_type: multiple_choice
description: "Tickets and their teams.\n\n"
doc_to_text: "Ticket: {{ticket}}\nTeam: "
doc_to_target: team
doc_to_choice: [billing, shipping, account]
target_delimiter: ""
