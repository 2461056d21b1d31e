task: math500_mless
class: !function lm_eval_mless.task.Study
