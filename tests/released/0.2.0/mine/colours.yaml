task: colours
dataset_path: json
dataset_kwargs: {data_files: {test: 0.2.0/mine/colours.jsonl}}
test_split: test
fewshot_split: test
output_type: multiple_choice
doc_to_text: "Question: What colour is {{thing}}?\nAnswer:"
doc_to_choice: options
doc_to_target: label
