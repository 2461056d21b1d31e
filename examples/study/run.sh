#!/usr/bin/env bash
# The runs behind docs/findings.md: two to three hours on two cores. If it is interrupted, start it again.
set -euo pipefail
cd "$(dirname "$0")"
python problems.py 760 main > main.jsonl

study() {
    lm_eval --model hf-mless --model_args "pretrained=HuggingFaceTB/SmolLM2-$1,dtype=float32,draft_tokens=0" --tasks custom_mless \
            --metadata "{\"problems\": \"main.jsonl\", \"wordings\": 2, \"margin\": 4, $2}" --apply_chat_template \
            --batch_size 128 --gen_kwargs max_gen_toks=200 --log_samples --output_path again/ "${@:3}"
}
study 360M-Instruct '"filler": "mless", "primary": "mless55"'
study 360M-Instruct '"filler": "random", "templates": {"twice": "{instruction}\n{problem}\n{problem}"}' --limit 60
for layers in 1 2- all; do
    # The plain run has the baseline, so one problem of it is enough here.
    study "360M-Instruct,hide_filler=$layers" '"filler": "mless"' \
          --samples "{\"custom_none\": [0], \"custom_mless55\": [$(seq -s, 0 39)]}"
done
study 135M-Instruct '"filler": "mless"' --limit 60
mless-report again/ --against random55 --outcomes again/outcomes.csv
