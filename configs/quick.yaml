# Tries each knob's likeliest values, and few combinations.
trials: 24
time: 6
finalists: 2
confirm_time: 1
