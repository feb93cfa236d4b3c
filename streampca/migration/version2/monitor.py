"""The monitor, from format version 2."""

from typing import Any


def upgrade(model: str, record: dict[str, Any]) -> dict[str, Any]:
    return record
