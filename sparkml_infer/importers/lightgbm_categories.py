"""Finding which of a LightGBM model's features were pandas categories.

LightGBM keeps a list of levels for each such column, in order, but not whose list it is. It does
keep the range of values that each feature had, and which features were declared as categorical.
Those are the unordered pandas categories, unless `categorical_feature` named others.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkml_infer.errors import UnclearModelError, format_names


class CategoryColumns:
    """Places the lists of levels among the features, or names the candidates in an error."""

    def __init__(
        self,
        lists: Sequence[Sequence[Any]],
        names: Sequence[str],
        feature_infos: Sequence[str],
        declared: set[int],
    ) -> None:
        self._lists = lists
        self._names = names
        self._highest = list(map(_highest_code, feature_infos))
        categorical = {
            position
            for position, info in enumerate(feature_infos)
            if info[0] != "[" and info != "none"
        }
        self._declared = declared | categorical
        self._are_all_declared = len(lists) <= len(self._declared)

    def features(self) -> Sequence[int]:
        """Return the feature of each list."""
        placed = self._likeliest()
        if placed is None:
            lists = range(len(self._lists))
            features = range(len(self._names))
            raise self._unclear(
                [
                    position
                    for position in features
                    if any(self._fits(levels, position) for levels in lists)
                ]
            )
        for number, levels in enumerate(self._lists):
            # Only a string column can feed levels that are texts, so the schema checks those.
            is_plain_code = list(levels) == list(range(len(levels)))
            if _are_texts(levels) or (is_plain_code and placed[number] in self._declared):
                continue
            if rivals := self._rivals(number, placed):
                raise self._unclear(sorted([placed[number], *rivals]))
        return placed

    def _fits(self, number: int, feature: int) -> bool:
        return self._highest[feature] < len(self._lists[number])

    def _likeliest(self) -> Sequence[int] | None:
        declared = self._declared

        @functools.cache
        def matchings(done: int, start: int, is_tight: bool) -> tuple[tuple[int, ...], ...]:
            """Return up to two ways to place the remaining lists."""
            if done == len(self._lists):
                is_whole = self._are_all_declared or max(declared, default=-1) < start
                if not is_whole:
                    return ()
                return ((),)
            candidates: list[tuple[int, ...]] = []
            for position in range(start, len(self._names)):
                last = len(self._lists[done]) - 1
                if is_tight:
                    fits = self._highest[position] == last
                else:
                    fits = self._fits(done, position)
                if fits and (position in declared or not self._are_all_declared):
                    candidates += [
                        (position, *rest) for rest in matchings(done + 1, position + 1, is_tight)
                    ]
                if len(candidates) > 1 or (position in declared and not self._are_all_declared):
                    break
            return tuple(candidates[:2])

        for is_tight in (False, True):
            if len(candidates := matchings(0, 0, is_tight)) == 1:
                return candidates[0]
        return None

    def _rivals(self, number: int, placed: Sequence[int]) -> list[int]:
        """Return the other features that could have had a list of numbers."""
        first = -1
        for earlier in range(number):
            first = next(position for position in self._places(earlier, placed) if position > first)
        last = len(self._names)
        for later in reversed(range(number + 1, len(self._lists))):
            last = next(
                position for position in reversed(self._places(later, placed)) if position < last
            )
        return [
            position
            for position in self._places(number, placed)
            if first < position < last and position != placed[number]
        ]

    def _places(self, number: int, placed: Sequence[int]) -> list[int]:
        levels = self._lists[number]
        if _are_texts(levels):
            return [placed[number]]
        fitting = [position for position in range(len(self._names)) if self._fits(number, position)]
        if not self._are_all_declared:
            return fitting
        # Here a rival needs a categorical_feature that left out a pandas category. That is rare,
        # and flags are common, so a feature counts only if it used most of the levels.
        least = min(max(len(levels) // 2, 2), len(levels) - 1)
        return [
            position
            for position in fitting
            if position in self._declared or self._highest[position] >= least
        ]

    def _unclear(self, candidates: Sequence[int]) -> UnclearModelError:
        return UnclearModelError(
            "the model does not show which of its features were pandas categories, and it could "
            f"be {format_names(self._names[position] for position in candidates)}. Train it with "
            "unordered categories whose levels are strings, and with no others in "
            "categorical_feature"
        )


def _are_texts(levels: Sequence[Any]) -> bool:
    return any(isinstance(level, str) for level in levels)


def _highest_code(info: str) -> float:
    """Return a feature's highest value, or infinity if its values were no codes."""
    seen = np.array(re.findall(r"[^][:]+", info.replace("none", "-1")), float)
    if (seen == seen.round()).all() and seen.min() >= -1:
        return float(seen.max())
    return np.inf
