# Do slashes after the question help a small model to add? Their effect here is large, so one round settles it.
model: hf-mless
model_args: {pretrained: HuggingFaceTB/SmolLM2-360M-Instruct}
apply_chat_template: true
tasks: [custom_mless]
gen_kwargs: {max_gen_toks: 16}
metadata:
  problems: examples/recipes/sums.csv  # Drawn at random, with computed answers.
  prompt_style: direct
  wordings: 1
  filler: mless
  filler_length: 20
  filler_position: end
