"""Give an adapter the constructor of the model that it wraps, so that the two cannot drift."""

import inspect
import textwrap
from collections.abc import Callable
from inspect import Parameter
from typing import Any, ClassVar, NamedTuple, TypeVar

from streampca.adapters.records import Recorded


class Option(NamedTuple):
    """A constructor parameter that an adapter adds, or to which it gives another default.

    One that is not `is_added` applies only where the core has a parameter of its name.
    """

    default: Any
    annotation: Any
    doc: str
    is_added: bool = True


class Adapter(Recorded):
    """Keeps each constructor argument under its own name, which is how both libraries clone.

    Attributes:
        _core: The class that is wrapped. `adapts` sets it.
        _options: This class's additions to the core's options. Those of its bases count too.
        _signature: Has all of them, the core's first. `adapts` sets it, and `_option_names`.
    """

    _core: ClassVar[Any]
    _options: ClassVar[dict[str, Option]] = {}
    _option_names: ClassVar[tuple[str, ...]] = ()
    _signature: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"{type(self).__name__} wraps no model: decorate it with `adapts`")

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}(): {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)
        self._prepare()

    def _prepare(self) -> None:
        """Finish construction, once the arguments are stored."""

    def _differing(self, options: dict[str, Any]) -> dict[str, Any]:
        """Those of `options` that this adapter has another value for."""
        return {k: v for k, v in options.items() if repr(v) != repr(getattr(self, k))}

    def _new_model(self, **overrides: Any) -> Any:
        """A core model with this adapter's options, which it checks."""
        names = inspect.signature(self._core).parameters
        return self._core(**{name: getattr(self, name) for name in names} | overrides)

    def _options_for(self, model: Any, usual: Any) -> dict[str, Any]:
        """The options to change so as to wrap `model`, where `usual` is what they give now."""
        if type(model) is not type(usual):
            raise TypeError(
                f"the model of this {type(self).__name__} must be a streampca."
                f"{type(usual).__name__}, not {model!r:.40}"
            )
        present = usual.get_options()
        return {k: v for k, v in model.get_options().items() if repr(v) != repr(present[k])}


Class = TypeVar("Class", bound=type[Adapter])


def adapts(core: type) -> Callable[[Class], Class]:
    """Give a class the parameters of `core` and its own `_options`, and document them all."""

    def decorate(cls: Any) -> Any:
        own: dict[str, Option] = {}
        for base in reversed(cls.__mro__):
            own |= vars(base).get("_options", {})
        parameters = dict(inspect.signature(core).parameters)
        own = {name: o for name, o in own.items() if o.is_added or name in parameters}
        for name, option in own.items():
            parameter = parameters.get(name, Parameter(name, Parameter.KEYWORD_ONLY))
            parameters[name] = parameter.replace(
                default=option.default, annotation=option.annotation
            )
        cls._core, cls._option_names = core, tuple(parameters)
        cls._signature = inspect.Signature(list(parameters.values()))
        cls.__init__ = _constructor(cls.__name__, cls._signature)
        cls.__doc__ = _documentation(cls, own)
        return cls

    return decorate


def _constructor(class_name: str, signature: inspect.Signature) -> Callable[..., None]:
    def __init__(self: Adapter, *args: Any, **kwargs: Any) -> None:
        self._construct(*args, **kwargs)

    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY), *signature.parameters.values()]
    vars(__init__)["__signature__"] = signature.replace(parameters=parameters)
    __init__.__qualname__ = f"{class_name}.__init__"
    return __init__


def _documentation(cls: Any, own: dict[str, Option]) -> str:
    parts = [inspect.cleandoc(doc) for doc in (cls.__doc__, cls._core.__doc__) if doc]
    if own:
        entries = (
            textwrap.fill(
                f"{name}: {option.doc}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for name, option in own.items()
        )
        parts.append("\n".join(["Other Parameters:", *entries]))
    return "\n\n".join(parts)
