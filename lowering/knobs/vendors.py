"""Reasons that several knobs give for a target that lacks them."""

from lowtune.lowering.targets import Target


def only_amd(target: Target) -> str | None:
    return None if target.vendor == "amd" else "only AMD GPUs have it"


def only_nvidia(target: Target) -> str | None:
    return None if target.vendor == "nvidia" else "only NVIDIA GPUs have it"
