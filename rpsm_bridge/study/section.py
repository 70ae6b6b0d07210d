"""The base class of all study sections."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable model that rejects unknown options."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, arbitrary_types_allowed=True
    )
