"""What the names and words of a table suggest: a tag, an asset, a quality, a counter."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streampca.core.arrays import Ints
from streampca.streams.tables import cells


def _named(words: str, suffix: str = "") -> Callable[[str], bool]:
    """A test of a name, or of the last part of a nested one."""
    pattern = re.compile(rf"(?:.*\.)?_?(?:{words}){suffix}", re.IGNORECASE)
    return lambda name: bool(pattern.fullmatch(unicodedata.normalize("NFKC", name)))


_ID = r"(?:[ _-]?(?:id|name|no\.?|nr\.?|number|code|path|index))"
_MACHINES = "asset|machine|device|equipment|unit|engine|vehicle|anlage|maschine"
_PARTS = "turbine|inverter|well|host|pump|motor|compressor|serial"
_PLACES = "site|station|line|plant|location|node|meter"
is_tag_name = _named(
    "tag|sensor|signal|variable|metric|point|channel|parameter|topic|field|entity|item|name|key"
    "|messstelle",
    _ID + "?",
)
is_value_name = _named("value|val|v|avg|average|mean|reading|result|wert|messwert|valeur|valor")
is_quality_name = _named(
    "quality|qual|q|status|flag|valid|good|questionable|qualität", r"(?:[ _]?(?:code|flag))?"
)
is_unit_name = _named("units?|uom|eu|eng(?:ineering)?[ _]?units?|einheit|unit_of_measure(?:ment)?")
is_asset_name = _named(f"(?:{_MACHINES}|{_PARTS}){_ID}?|(?:{_PLACES}){_ID}")
is_asset_number_name = _named(f"(?:{_MACHINES}){_ID}?|(?:{_PARTS}|{_PLACES}){_ID}")
is_asset_word = _named(f"{_MACHINES}|{_PARTS}", r"(?:[ _#-]+\w{1,6}|\d+|(?-i:[A-Z]))")
is_place_name = _named(_PLACES)
is_remark_name = _named("status|state|mode|note|comment|remark|label|class|shift|phase|product")
is_counter_name = _named(
    r"record|rec|row|index|idx|id|no\.?|nr\.?|seq|sequence|counter|sample|scan|cycle|#", _ID + "?"
)
is_state = _named("on|off|run|running|stop|stopped|idle|standby|true|false|open|closed|auto|manual")
is_good = _named(r"good.*|ok|okay|valid|normal|gut")
is_bad = _named(
    r"bad.*|uncertain.*|questionable|suspect|doubtful|stale|schlecht|ungültig|fault|nok|not ok"
)
_OPC_GOOD = range(192, 256)
_MOST_WORDS = 20_000


class Vocabulary:
    """Numbers the distinct words of one column. 0 is an empty cell.

    Attributes:
        is_full: Whether there were too many, so that the column is free text.
    """

    def __init__(self, name: str, is_numeric: bool = False, is_bounded: bool = True) -> None:
        self.name, self.is_numeric, self._is_bounded = name, is_numeric, is_bounded
        self.words = [""]
        self.is_full = False
        self._numbers = {"": 0}  # by word, and by each spelling of it

    def number(self, cell: str) -> int:
        if (number := self._numbers.get(cell)) is None:
            self.is_full |= self._is_bounded and len(self._numbers) > _MOST_WORDS
            if self.is_full:
                return 0
            word = cells.class_name(cell)
            number = self._numbers[cell] = self._numbers.setdefault(word, len(self.words))
            if number == len(self.words):
                self.words.append(word)
        return number

    def numbers(self, column: Any) -> Ints:
        if self.is_full:
            return np.zeros(len(column), np.int32)
        if isinstance(column, np.ndarray):
            distinct, index = np.unique(column, return_inverse=True)
            return self.numbers([repr(value) for value in distinct.tolist()])[index]
        known = {cell: self.number(cell) for cell in dict.fromkeys(column)}
        return np.fromiter(map(known.__getitem__, column), np.int32, len(column))


def looks_like_quality(word: str) -> bool:
    return is_good(word) or is_bad(word) or word == "192"


def bad_qualities(words: Sequence[str], commonest: str) -> list[bool]:
    """Which words of a quality column condemn their reading."""
    is_opc = any(word.isdecimal() and int(word) in _OPC_GOOD for word in words)

    def condemns(word: str) -> bool:
        if not word or is_good(word):
            return False
        if is_opc and word.isdecimal():
            return int(word) % 256 not in _OPC_GOOD
        if is_bad(word) or cells.is_status(word):
            return True
        # 0 and 1, or true and false, mean good in one system and bad in the next.
        is_flag = cells.is_number(word) or is_state(word)
        return word != commonest and (is_flag or is_good(commonest))

    return list(map(condemns, words))
