task: any_mless
class: !function lm_eval_mless.harness.groups.AnyTaskGroup
