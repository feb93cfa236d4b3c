"""Bring the files of earlier releases up to today's format, one version at a time.

The package `versionN` turns a plain record of version N into one of version N + 1. It imports no
model, so it stays right however the models change. The result is checked like any other record.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.core.record import Record
from streampca.core.storage import decode
from streampca.migration import version1, version2
from streampca.migration.pickles import load_pickle as load_pickle


def current(model: str, record: Record) -> Record:
    """A record of version 2 or later, in today's version. One that names no version has 2."""
    return record if "format_version" in record else version2.upgrade(model, record)


def upgraded(state: Any, arrays: Mapping[str, np.ndarray]) -> Record:
    """The record of the model whose encoded `state` stands in a header of version 1."""
    return version1.upgrade(decode(version1.without_objects(state), arrays))
