"""tRPC's form of requests and answers over HTTP."""

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Dialect:
    """What differs from one tRPC server to the next."""

    prefix: str
    superjson: bool

    def encode(self, value: dict[str, str]) -> dict[str, Any]:
        return {"json": value} if self.superjson else value

    def decode(self, data: Any) -> Any:
        return data["json"] if self.superjson and _is_superjson(data) else data


@dataclass(frozen=True)
class Envelope:
    looks_like_superjson: bool
    data: Any = None
    error: str | None = None


def read_envelope(body: bytes) -> Envelope | None:
    """None if the body is not a tRPC answer."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    match document:
        case {"result": dict(result)}:
            return Envelope(_is_superjson(result.get("data")), data=result.get("data"))
        case {"error": error}:
            match error["json"] if _is_superjson(error) else error:
                case {"message": str(message), "data": {"code": str(code)}}:
                    return Envelope(_is_superjson(error), error=f"{code}: {message}")
                case {"message": str(message), "code": int()}:
                    return Envelope(_is_superjson(error), error=message)
    return None


def _is_superjson(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() - {"meta"} == {"json"}
