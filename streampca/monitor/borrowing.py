"""Arrays whose views a kernel can take without counting references."""

from typing import Any

from numba import types

from streampca.core.vectors import intrinsic


@intrinsic(lambda value: value)
def borrowed(_: Any, value: Any) -> Any:
    """An array, or a tuple of arrays, with no owner. Only for arguments that Python keeps alive.

    Each view of an owned array takes two atomic operations, which were a third of a row's time.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def disown(kind: Any, each: Any) -> Any:
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, each)
                array.meminfo = array.meminfo.type(None)
                return array._getvalue()
            parts = [disown(part, builder.extract_value(each, i)) for i, part in enumerate(kind)]
            return context.make_tuple(builder, kind, parts)

        return disown(value, args[0])

    return value(value), build
