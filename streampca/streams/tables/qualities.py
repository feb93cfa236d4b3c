"""Columns that say whether a reading is good."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from streampca.streams.tables import cells, names
from streampca.streams.tables.rows import BAD, Words

_OPC_GOOD = range(192, 256)


def condemn(values: np.ndarray, quality: Words, usual: str, counts: Counter[str]) -> None:
    """Blank the values of a bad quality, given its usual word, and add them to `counts`."""

    def is_bad(word: str) -> bool:
        if not word or names.is_good(word):
            return False
        if word.isdecimal() and ("192" in words or usual == "192"):
            return int(word) % 256 not in _OPC_GOOD
        # 0 and 1, or true and false, mean good in one system and bad in the next.
        is_flag = cells.is_number(word) or names.is_state(word) or names.is_good(usual)
        return names.is_bad(word) or cells.is_status(word) or (is_flag and word != usual)

    words, usual = list(map(cells.class_name, quality.distinct)), cells.class_name(usual)
    are_bad = np.array(list(map(is_bad, words)))[quality.places] & ~np.isnan(values)
    counts.update(f"quality {words[place]}" for place in quality.places[are_bad].tolist())
    values[are_bad] = BAD


def looks_like_quality(word: str) -> bool:
    return names.is_good(word) or names.is_bad(word) or word in ("192", "192.0")


def wide_qualities(head: dict[str, list[str]]) -> dict[str, tuple[str, str]]:
    """For each column of qualities, the column of numbers that it speaks of, and its usual word."""
    numeric, found = {name for name in head if any(map(cells.is_number, head[name]))}, {}
    for left, name in pairwise(head):
        first, is_named = head[name][:20], names.is_quality(re.split(r"[\W_]", name)[-1] or name)
        if left not in numeric or not first or not (is_named or first[0][0].isalpha()):
            continue
        usual = max(first, key=head[name].count)
        is_flag = "qual" in name.lower() and names.is_value(left) and usual.isalnum()
        is_worded = looks_like_quality(usual) and any(map(names.is_good, first))
        if is_flag or is_worded or usual == "192":
            found[name] = left, usual
    if len(found) != 1:
        return found
    # A lone column of statuses may be the plant's, and an alarm does not make a reading bad.
    ((name, (left, usual)),) = found.items()
    is_its = numeric <= {left, name} or (name.startswith(left) and len(left) > 1)
    is_sure = "qual" in name.lower() or usual.lower().startswith(("good", "192"))
    return {name: (left, usual * is_sure)} if is_its and (is_sure or names.is_quality(name)) else {}
