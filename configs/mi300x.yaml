# Used for every gfx942 target. Not tried on hardware. Rotating past a 256 MiB cache makes each
# round longer, so the final comparison and a candidate's run get more time.
confirm_time: 4
run_timeout: 40
