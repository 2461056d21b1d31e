# Do 55 slashes help a small model with short arithmetic? PLAN.md fixed this size, so plain lm_eval runs it once through.
model: hf-mless
model_args: {pretrained: HuggingFaceTB/SmolLM2-360M-Instruct, dtype: float32, draft_tokens: 0}
apply_chat_template: true
batch_size: auto
tasks: [custom_mless]
gen_kwargs: {max_gen_toks: 200}
log_samples: true
metadata:
  problems: arithmetic.jsonl
  filler: mless
  primary: mless55
  wordings: 2
  margin: 4
