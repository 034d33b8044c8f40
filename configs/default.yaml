# Every other search preset is laid over this one. docs/tuning.md describes the keys.
trials: 300
time: 10
patience: 80
sampler: guided
seed: 0
finalists: 4
confirm_time: 2
min_gain: 0.02
compile_timeout: 60
run_timeout: 20
