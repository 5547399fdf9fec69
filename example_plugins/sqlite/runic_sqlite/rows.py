"""Turns a cursor into a JSON result of bounded size."""

import json
import math
import re
import sqlite3
from typing import Any

from pydantic import BaseModel, Field

_RESULT_BYTES = 256 * 1024
_VALUE_CHARACTERS = 10_000
_BLOB_BYTES = 1000
# What the connection makes of a byte that is not UTF-8.
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class Rows(BaseModel):
    columns: list[str]
    rows: list[list[Any]] = Field(description="Each row's values, in the order of the columns.")
    truncated: bool = Field(description="Whether rows or parts of values were left out.")
    note: str | None = Field(description="What was left out, and how to get it.")


def collect(cursor: sqlite3.Cursor, max_rows: int, advice: str) -> Rows:
    """Read no further than the limits. `advice` tells the caller how to reach the rows past them."""
    rows: list[list[Any]] = []
    notes = []
    room = _RESULT_BYTES
    has_cut_values = has_replaced_bytes = False
    for row in cursor:
        if len(rows) == max_rows:
            notes.append(f"Cut at the limit of {max_rows} rows. {advice}")
            break
        values = [_as_json(value) for value in row]
        room -= len(json.dumps(values, ensure_ascii=False).encode())
        if room < 0:
            notes.append(f"Cut after {len(rows)} rows, at the size limit of {_RESULT_BYTES >> 10} KiB. {advice}")
            break
        rows.append(values)
        has_cut_values = has_cut_values or any(map(_is_too_long, row))
        has_replaced_bytes = has_replaced_bytes or any(map(_is_not_utf8, row))
    if has_replaced_bytes:
        notes.append("Bytes of a text that are not UTF-8 were replaced by \ufffd. Read them with CAST(... AS BLOB).")
    if has_cut_values:
        notes.append(
            f"Texts were cut at {_VALUE_CHARACTERS} characters and blobs at {_BLOB_BYTES} bytes. "
            "Read the rest with substr()."
        )
    columns = [column[0] for column in cursor.description]
    return Rows(columns=columns, rows=rows, truncated=bool(notes), note=" ".join(notes) or None)


def valid_text(text: str) -> str:
    return _ESCAPED_BYTE.sub("\ufffd", text)


def _is_too_long(value: object) -> bool:
    if isinstance(value, bytes):
        return len(value) > _BLOB_BYTES
    return isinstance(value, str) and len(value) > _VALUE_CHARACTERS


def _is_not_utf8(value: object) -> bool:
    return isinstance(value, str) and bool(_ESCAPED_BYTE.search(value, endpos=_VALUE_CHARACTERS))


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return {"hex": value[:_BLOB_BYTES].hex(), "bytes": len(value)}
    if isinstance(value, str):
        text = valid_text(value[:_VALUE_CHARACTERS])
        return f"{text}… [cut]" if _is_too_long(value) else text
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
