"""Tunes a softmax from Python, and applies the result. Run it with `python`. Arguments: ROWS COLUMNS."""

import sys

import torch
import triton
import triton.language as tl

import lowtune


@triton.jit
def softmax_rows(Scores, Out, columns, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    place = tl.program_id(0) * columns + column
    scores = tl.load(Scores + place, column < columns, -float("inf")).to(tl.float32)
    weights = tl.exp(scores - tl.max(scores))
    tl.store(Out + place, weights / tl.sum(weights), column < columns)


def softmax(scores: torch.Tensor) -> torch.Tensor:
    (rows, columns), out = scores.shape, torch.empty_like(scores)
    softmax_rows[(rows,)](scores, out, columns, triton.next_power_of_2(columns))
    return out


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    scores = torch.randn(*map(int, sys.argv[1:] or (65536, 200)), device=device, dtype=torch.float16)

    result = lowtune.tune(lambda: softmax(scores), trials=40)
    print(result)

    if device == "cuda":
        with result.apply(strict=True):
            torch.testing.assert_close(softmax(scores), scores.softmax(1))
        print("the tuned softmax agrees with torch")
