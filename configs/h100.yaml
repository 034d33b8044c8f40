# Used for every sm90 target. Times of tensor-core kernels drift with the power limit, so the
# final comparison runs long enough to settle.
confirm_time: 2.5
