"""Turn a file of format version 1 into today's record. No other code knows of version 1.

Version 1 dumped each object's attributes under its class name. Here such an object is a dict of
those attributes, with the name under "class". A family's module has one function, `upgrade`, which
takes a model in that form and returns its record. The record is then checked like any other.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from streampca.core.encoding import decode
from streampca.core.record import Record
from streampca.migration import version2

_FAMILIES = {
    "scatter": "PCA LDA DCA RidgeDCA FactorAnalysis",
    "tracking": "CRLS PSA Brockett",
    "robust": "RobustPCA",
    "gpca": "GPCA",
    "embedding": (
        "GraphEmbedding Isomap LLE LaplacianEigenmap LPP MFA KernelPCA KDA KernelMFA "
        "CSA DATER TensorMFA"
    ),
    "monitor": "Monitor",
}
_FAMILY_OF = {model: family for family, models in _FAMILIES.items() for model in models.split()}


def current(model: str, record: Record) -> Record:
    """A record of version 2 or later, in today's version. One that names no version has 2."""
    return record if "format_version" in record else version2.upgrade(model, record)


def upgraded(state: Any, arrays: Mapping[str, np.ndarray]) -> Record:
    """The record of the model whose encoded `state` stands in a header of version 1."""
    old = decode(_without_objects(state), arrays)
    return import_module(f"{__name__}.{_FAMILY_OF[old['class']]}").upgrade(old)


def _without_objects(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_objects(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag != "object":
        return {tag: _without_objects(content)}
    class_name, attributes = content
    fields = {name: _without_objects(item) for name, item in attributes.items()}
    return {"record": fields | {"class": class_name}}
