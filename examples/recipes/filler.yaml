# Do slashes help, and do they beat other filler of the same length?
model: hf-mless
model_args: {pretrained: HuggingFaceTB/SmolLM2-135M-Instruct}
apply_chat_template: true
tasks: [starter_mless]
metadata:
  filler: [mless, random]
  primary: mless55
