task: gsm8k_mless
class: !function lm_eval_mless.harness.groups.ProblemSetGroup
