"""Results in words, the same in the terminal and in the report."""

from collections import Counter

from lowtune.reports.labels import first_shape
from lowtune.reports.run import LaunchResult, Rejection


def headline(result: LaunchResult) -> str:
    if result.verdict == "gain" and result.interval:
        low, high = result.interval
        times = f"{result.baseline_us:.1f} us -> {result.best_us:.1f} us"
        return f"{result.speedup:.2f}x faster, {times} (99% interval {low:.2f}x to {high:.2f}x), {result.evidence}"
    if result.verdict == "no gain":
        return f"no gain over {result.baseline_us:.1f} us, {result.evidence}: {result.reason}"
    if result.verdict == "shortlist":
        return f"estimated for {result.target}, not run: best score {result.score:.2f} (as shipped: 1; lower is better)"
    return f"not tuned: {result.reason}"


def tally(result: LaunchResult) -> str:
    failed = Counter(trial.status.replace("_", " ") for trial in result.history if trial.status != "ok")
    causes = ", ".join(f"{count} {status}" for status, count in failed.most_common())
    return f"{result.trials} trials in {result.seconds:.0f} s" + (f" ({causes})" if causes else "")


def rejection(rejected: Rejection) -> str:
    return f"{rejected.count} {rejected.cause.replace('_', ' ')}; the worst, trial {rejected.trial}: {rejected.message}"


def coverage(result: LaunchResult) -> str:
    shown = next(iter(result.range.values()))
    settings = ", ".join(f"{name}={value}" for name, value in result.range_config.items()) or "as shipped"
    return f"one entry covers {str(shown).partition(' strides')[0]}, within 2% of this launch's best: {settings}"


def usage(count: int, share: float | None) -> str:
    parts = [f"{count:,} launches" if count > 1 else "", "" if share is None else f"{share:.1%} of Triton's GPU time"]
    return ", ".join(filter(None, parts))


def joint_share(results: list[LaunchResult]) -> str:
    shares = [result.share for result in results if result.share is not None]
    return f", with {usage(1, sum(shares))}" if shares else ""


def first_tensor(result: LaunchResult) -> str:
    """Tells one launch of a kernel from another."""
    return first_shape(result.arguments)
