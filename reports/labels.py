"""Short names for launches. Applying presets uses them too, so this imports no pydantic."""

from collections.abc import Mapping


def first_shape(arguments: Mapping[str, object]) -> str:
    """The type and shape of the first tensor in a launch's description."""
    shapes = (str(value).partition(" strides")[0] for value in arguments.values() if " strides" in str(value))
    return next(shapes, "")
