# Release 0.4.0 wrote results/ and reports/ with these commands, run in tests/released.
skilled() {
    python 0.4.0/skilled.py "$1" --model skilled --include_path 0.4.0/tasks --output_path "0.4.0/results/$2" "${@:3}"
}
report() {
    mless-report "0.4.0/results/$1" --json "0.4.0/reports/$1.json" "${@:2}"
}
old="--baseline 0.4.0/results/old"
sums='{"problems": "0.4.0/tasks/sums.jsonl", "filler_length": 3, '
tiny="--model_args pretrained=0.1.0/model,dtype=float32 --device cpu --apply_chat_template --batch_size 16"
tiny="$tiny --gen_kwargs max_gen_toks=14 --tasks starter_mless"

skilled lm_eval old --model_args model=org/70 --tasks quiz,exam,wiki --log_samples
skilled mless-run gate --model_args model=org/30 --tasks quiz,exam,wiki $old --margin 20 --require no_worse
skilled mless-run overall --model_args model=org/75 --tasks quiz,exam $old --margin 20 --require no_worse --overall
skilled mless-run versions --models org/70,org/20 --baseline org/70 --tasks quiz --require no_worse
skilled mless-run race --models org/95,org/50,org/30 --tasks custom_mless --limit 90 \
        --metadata "$sums"'"filler": "mless", "wordings": 2, "margin": 15}'
skilled mless-run reloaded --models org/51,org/50 --tasks custom_mless --metadata "$sums"'"filler": [], "margin": 3}' --budget 1420
skilled mless-run best --model_args model=org/50 --tasks custom_mless --limit 60 --best \
        --metadata "$sums"'"filler": ["mless", "mful"], "wordings": 2}'
skilled mless-run stopped_race --models org/50,org/47 --tasks quiz --budget 100
skilled mless-run stopped_gate --model_args model=org/69 --tasks quiz $old --require no_worse --budget 50
skilled mless-run stopped_prompts --model_args model=org/50 --tasks custom_mless --budget 60 \
        --metadata "$sums"'"filler": ["mless", "mful"]}'
mless-run --model hf-mless $tiny --metadata '{"filler": "mless", "filler_length": 5, "wordings": 2}' --limit 8 --budget 10 \
          --output_path 0.4.0/results/stopped_recording

for name in race reloaded best stopped_race stopped_prompts stopped_recording; do report $name; done
report gate $old
report overall $old --overall --tasks quiz,exam
report stopped_gate $old --tasks quiz
report versions --baseline 0.4.0/results/versions/org__70
find 0.4.0 -name report.html -delete
# The description of the machine, `pretty_env_info`, was then emptied in each results file, and paths made relative.
