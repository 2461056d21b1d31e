# Do 55 slashes before the question help? A few minutes on a CPU, with short answers to 40 small problems.
model: hf-mless
model_args: {pretrained: HuggingFaceTB/SmolLM2-135M-Instruct}
apply_chat_template: true
tasks: [starter_mless]
gen_kwargs: {max_gen_toks: 96}
metadata: {filler: mless, margin: 10}
