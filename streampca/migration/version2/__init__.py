"""From a record of format version 2 to one of version 3.

A module here has one function, `upgrade(model, record)`. It returns a new record for the models
whose fields have changed, and never alters the one that it is given.
"""

from typing import Any

from streampca.migration.version2 import monitor, plant, scatter, tracking


def upgrade(model: str, record: dict[str, Any]) -> dict[str, Any]:
    for family in (scatter, tracking, monitor, plant):
        record = family.upgrade(model, record)
    return record | {"format_version": 3}
