"""What both fixtures send: a grey pixel, a moment of silence, and the forms that the suite asks for."""

from base64 import b64decode
from typing import Annotated, Literal

from pydantic import BaseModel, Field, WithJsonSchema

PNG = b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==")
WAV = b64decode("UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA==")

_Option = Literal["option1", "option2", "option3"]
_TITLED = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]


class Name(BaseModel):
    name: str


class Colour(BaseModel):
    color: str


class Topic(BaseModel):
    context: str


class Consent(BaseModel):
    ok: bool


class Account(BaseModel):
    username: str
    email: str


class Defaults(BaseModel):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


class Choices(BaseModel):
    untitledSingle: _Option
    titledSingle: Annotated[str, WithJsonSchema({"type": "string", "oneOf": _TITLED})]
    legacyEnum: Literal["opt1", "opt2", "opt3"] = Field(json_schema_extra={"enumNames": ["One", "Two", "Three"]})
    untitledMulti: list[_Option]
    titledMulti: list[Annotated[str, WithJsonSchema({"anyOf": _TITLED})]]
