"""From format version 1 to a record of version 2. No other code knows of version 1.

Version 1 dumped each object's attributes under its class name. Here such an object is a dict of
those attributes, with the name under "class". A family's module has one function, `upgrade`, which
takes a model in that form and returns its record.
"""

from importlib import import_module
from typing import Any

from streampca.core.record import Record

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


def upgrade(old: dict[str, Any]) -> Record:
    return import_module(f"{__name__}.{_FAMILY_OF[old['class']]}").upgrade(old)


def without_objects(value: Any) -> Any:
    """A header's encoded state, with each object turned into a record that names its class."""
    if isinstance(value, list):
        return [without_objects(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag != "object":
        return {tag: without_objects(content)}
    class_name, attributes = content
    fields = {name: without_objects(item) for name, item in attributes.items()}
    return {"record": fields | {"class": class_name}}
