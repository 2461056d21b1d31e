task: math500_mless
class: !function lm_eval_mless.harness.groups.ProblemSetGroup
