task: any_mless
class: !function lm_eval_mless.harness.wrapping.AnyStudy
