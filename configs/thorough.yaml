# For a kernel that is about to ship.
trials: 800
time: 240
finalists: 8
confirm_time: 8
min_gain: 0.01
compile_timeout: 180
stop_at_limit: off
