from pydantic import BaseModel, ConfigDict


class Message(BaseModel):
    """Unknown fields are ignored, so that either side can be the newer one."""

    model_config = ConfigDict(frozen=True, defer_build=True)
