"""What every adapter has: the constructor of the model that it wraps, and one saved record."""

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import streampca
from streampca.core import storage
from streampca.core.record import Fields, Record
from streampca.migration.pickles import adapter_state

Wrapper = TypeVar("Wrapper", bound="Adapter")
_OWN_OPTIONS = "Other Parameters:"


class Adapter:
    """Keeps each constructor argument under its own name, which is how both libraries clone.

    `class PCA(Transformer, core=streampca.PCA)` takes the core's parameters, so that the two cannot
    drift. As in a dataclass, an annotated class attribute with a value adds an option or changes
    its default. This class stands first among the bases, to overrule the libraries' pickling.

    Each library's base gives `_record`, what has been learned under names that are part of the file
    format; `_restore`, which undoes that; and `_is_recorded`, false for the user's own attributes.
    """

    _library: ClassVar[str]  # "river" or "sklearn"
    _core: ClassVar[Any]
    _signature: ClassVar[Signature]
    _core_defaults: ClassVar[dict[str, Any]] = {}  # for options that only some cores have
    _record: Callable[..., Record]
    _restore: Callable[..., None]
    _is_recorded: Callable[..., bool]

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __init_subclass__(cls, core: type | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if core:
            ours = [each for each in reversed(cls.__mro__) if issubclass(each, Adapter)]
            cls._core, cls._signature = core, _extended(inspect.signature(core), ours)
            cls.__init__ = _constructor(cls)  # type: ignore[method-assign]
            docs = [inspect.cleandoc(each.__doc__ or "").partition(_OWN_OPTIONS) for each in ours]
            own = "".join(entries for _, _, entries in docs)
            parts = docs[-1][0].strip(), inspect.getdoc(core), own and _OWN_OPTIONS + own
            cls.__doc__ = "\n\n".join(filter(None, parts))

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        """What the constructor does. A user's subclass may have given that other parameters."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}(): {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def save(self, path: storage.FilePath) -> None:
        """Write the adapter to an `.npz` file, for `load`. An old file stays till then."""
        cls = type(self)
        if not cls.__module__.startswith("streampca."):
            raise TypeError(f"load would not know a {cls.__name__}; use pickle")
        storage.write(path, f"{self._library}.{cls.__name__}", self.to_record(), cls.from_record)

    def to_record(self) -> Record:
        """The adapter as plain values and arrays, some of them its own. `save` writes these."""
        version = storage.FORMAT_VERSION
        return {"format_version": version, "options": self._options(), "state": self._record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`. A wrong type, shape or range raises `ValueError` or `TypeError`."""
        adapter = cls.__new__(cls)
        adapter.__setstate__({"record": record, "added": {}})
        return adapter

    def __getstate__(self) -> dict[str, Any]:
        ours = {*self._options(), *filter(self._is_recorded, vars(self))}
        added = {name: value for name, value in vars(self).items() if name not in ours}
        return {"record": self.to_record(), "added": added}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if pickled.keys() != {"record", "added"}:
            pickled = adapter_state(self._library, self._signature.parameters, pickled)
        saved = Fields(pickled["record"])
        saved.choice("format_version", [storage.FORMAT_VERSION])
        self._construct(**saved.value("options", dict))
        self._restore(saved.part("state"))
        saved.close()
        vars(self).update(pickled["added"])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("model", "model_") and value is not vars(self).get(name):
            raise AttributeError(
                f"{name} cannot be set, since the features' names and more go with it: keep the "
                f"adapter itself, with save and streampca.adapters.{self._library}.load"
            )
        super().__setattr__(name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._signature.parameters}

    def _changed(self, changes: dict[str, Any]) -> Self:
        """A shallow copy with other values for some attributes, and no check of them."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self) | changes)
        return twin

    def _new_model(self, **overrides: Any) -> Any:
        """A core model with this adapter's options, which it checks."""
        names = inspect.signature(self._core).parameters
        return self._core(**{name: getattr(self, name) for name in names} | overrides)


def adapted(core: type, base: type[Wrapper]) -> type[Wrapper]:
    """The adapter for a model that needs nothing beyond its base. It takes the model's name."""
    package = base.__module__.rpartition(".")[0]
    return type(core.__name__, (base,), {"__module__": package}, core=core)


def differences(wanted: dict[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    """The wanted options that have another value at present. Some may be arrays."""
    return {name: value for name, value in wanted.items() if repr(value) != repr(present[name])}


def load_adapter(library: str, path: storage.FilePath) -> Any:
    """The adapter in a file, which must be one for `library`."""
    loaded = streampca.load(path)
    if getattr(loaded, "_library", None) != library:
        raise streampca.ModelFileError(
            f"{path} holds a {type(loaded).__module__}.{type(loaded).__name__}, which is not an "
            f"adapter for {library}: open it with streampca.load"
        )
    return loaded


def _extended(signature: Signature, classes: list[type[Adapter]]) -> Signature:
    """A core's signature, with the options that these classes declare."""
    parameters = dict(signature.parameters)
    for cls in classes:
        for name in cls._core_defaults.keys() & parameters.keys():
            parameters[name] = parameters[name].replace(default=cls._core_defaults[name])
        for name, annotation in inspect.get_annotations(cls).items():
            if name in vars(cls) and not name.startswith("_"):
                former = parameters.get(name, Parameter(name, Parameter.KEYWORD_ONLY))
                parameters[name] = former.replace(default=vars(cls)[name], annotation=annotation)
    return Signature(list(parameters.values()))


def _constructor(cls: type[Adapter]) -> Callable[..., None]:
    def __init__(self: Adapter, *args: Any, **kwargs: Any) -> None:
        self._construct(*args, **kwargs)

    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY), *cls._signature.parameters.values()]
    vars(__init__)["__signature__"] = Signature(parameters)
    __init__.__qualname__ = f"{cls.__name__}.__init__"
    return __init__
