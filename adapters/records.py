"""Files, pickles and copies of an adapter, which all hold one declared record."""

from typing import Any, ClassVar, Self

import streampca
from streampca.core import storage
from streampca.core.record import Fields, Record
from streampca.migration.pickles import adapter_state


class Recorded:
    """Stands first among an adapter's bases, since both libraries would pickle its attributes.

    Attributes:
        _library: "river" or "sklearn".
        _option_names: The constructor's parameters, each kept under its own name.
    """

    _library: ClassVar[str]
    _option_names: ClassVar[tuple[str, ...]]

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        """What the constructor does. A user's subclass may have given that other parameters."""
        raise NotImplementedError

    def _record(self) -> Record:
        """What has been learned, under names that are part of the file format."""
        raise NotImplementedError

    def _restore(self, options: dict[str, Any], saved: Fields) -> None:
        """Undo `_record`, in an object with no attributes yet."""
        raise NotImplementedError

    def _is_recorded(self, attribute: str) -> bool:
        """Whether `_restore` sets this attribute. Any other is the user's."""
        raise NotImplementedError

    def save(self, path: storage.FilePath) -> None:
        """Write the adapter to an `.npz` file, for `load`. An old file stays till then."""
        cls = type(self)
        if not cls.__module__.startswith("streampca."):
            raise TypeError(f"load would not know a {cls.__name__}; use pickle")
        storage.write(path, f"{self._library}.{cls.__name__}", self.to_record(), cls.from_record)

    def to_record(self) -> Record:
        """The adapter as plain values and arrays, some of them its own. `save` writes these."""
        return {
            "format_version": storage.FORMAT_VERSION,
            "options": self._present_options(),
            "state": self._record(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`. A wrong type, shape or range raises `ValueError` or `TypeError`."""
        adapter = cls.__new__(cls)
        adapter.__setstate__({"record": record, "added": {}})
        return adapter

    def __getstate__(self) -> dict[str, Any]:
        added = {
            name: value
            for name, value in vars(self).items()
            if not (name in self._option_names or self._is_recorded(name))
        }
        return {"record": self.to_record(), "added": added}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if pickled.keys() != {"record", "added"}:
            pickled = adapter_state(self._library, self._option_names, pickled)
        saved = Fields(pickled["record"])
        saved.choice("format_version", [storage.FORMAT_VERSION])
        self._restore(saved.value("options", dict), saved.part("state"))
        saved.close()
        vars(self).update(pickled["added"])

    def _present_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}


def load(library: str, path: storage.FilePath) -> Any:
    """The adapter in a file, which must be one for `library`."""
    loaded = streampca.load(path)
    if getattr(loaded, "_library", None) != library:
        raise streampca.ModelFileError(
            f"{path} holds a {type(loaded).__module__}.{type(loaded).__name__}, which is not an "
            f"adapter for {library}: open it with streampca.load"
        )
    return loaded
