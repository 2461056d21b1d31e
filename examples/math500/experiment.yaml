# Do 55 slashes before the question help on MATH-500? PLAN.md gives the reasons for these choices.
model: hf-mless
model_args: {pretrained: allenai/OLMo-2-0425-1B-Instruct, dtype: float32}
apply_chat_template: true
tasks: [math500_mless]
gen_kwargs: {max_gen_toks: 512}
metadata:
  where: {level: [1, 2, 3]}
  filler: mless
  primary: mless55
  margin: 5
