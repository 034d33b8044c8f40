"""Files' contents as pydantic models. Presets do without them, since pydantic takes long to import."""

from typing import Any, TypeVar

import pydantic

from lowtune.files import explained, folded_keys

Model = TypeVar("Model", bound="Document")


class Document(pydantic.BaseModel):
    """Part of a file."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        return folded_keys(data, cls.model_fields)


def validated(model: type[Model], data: object, origin: object) -> Model:
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        raise explained(error, origin) from None
