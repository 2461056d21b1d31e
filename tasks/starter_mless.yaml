task: starter_mless
class: !function lm_eval_mless.harness.groups.ProblemSetGroup
