"""A model for each key, as one model. docs/saving.md describes its files."""

from __future__ import annotations

import datetime
import hashlib
import json
import operator
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.inputs.binding import InputKind
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.model.variables import Variable
from sparkml_infer.scoring.keyed_scorer import Key, for_each_key, naming_key
from sparkml_infer.scoring.model import (
    Analysis,
    EnginePlan,
    Model,
    ModelReference,
    ScoringRequest,
    make_reference,
)
from sparkml_infer.storage import store


@dataclass(frozen=True, eq=False)
class KeyedModel(Model):
    """A model for each key. Where one model must stand for all of them, the first does."""

    stored_suffix = ".keyed"

    members: Mapping[Key, ModelReference] = field(repr=False)
    #: Its manifest and archive, in the form that a saved stage holds.
    saved: Sequence[Path] = ()

    @classmethod
    def pinned(
        cls, sources: Mapping[Any, Any], pin: Callable[[Any], ModelReference]
    ) -> ModelReference:
        by_id: dict[int, ModelReference] = {}
        members = {}
        for key, source in zip(_plain_keys(list(sources)), sources.values(), strict=True):
            if isinstance(getattr(source, "model", source), Mapping | KeyedModel):
                raise ModelError(f"The model for the key {key!r} is itself a dict. Join its keys.")
            if id(source) not in by_id:
                with naming_key(key):
                    by_id[id(source)] = pin(source)
            members[key] = by_id[id(source)]
        noun = "model" if len(members) == 1 else "models"
        return make_reference(f"<{len(members):,} {noun}>", cls(dict(sorted(members.items()))))

    @classmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> KeyedModel:
        from sparkml_infer.model_kinds.registry import restore  # The registry lists this kind.

        manifest = json.loads(main.read_bytes())
        try:
            with zipfile.ZipFile(files[manifest["archive"]]) as archive:
                stored = {name: store.put_member(archive, name) for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise ValueError(error) from None
        keys = [entry["key"] for entry in manifest["members"]]
        if manifest["keysAreDates"]:
            keys = list(map(datetime.date.fromisoformat, keys))
        members = (restore(entry, stored) for entry in manifest["members"])
        return cls(dict(zip(keys, members, strict=True)))

    def for_saving(self) -> KeyedModel:
        entries = []
        paths: list[Path] = []
        for key, member in self.members.items():
            own_paths = member.model.for_saving().paths
            paths += [*own_paths, *member.companions.values()]
            entries.append(
                {
                    "key": key,
                    "origin": member.origin,
                    "graph": own_paths[0].name,
                    "companions": {name: path.name for name, path in member.companions.items()},
                    "signature": member.signature,
                }
            )
        archive = store.put_archive(paths)
        are_dates = isinstance(next(iter(self.members)), datetime.date)
        manifest = {"archive": archive.name, "keysAreDates": are_dates, "members": entries}
        main = store.put_bytes(json.dumps(manifest, default=str).encode(), self.stored_suffix)
        return replace(self, saved=[main, archive])

    @property
    def first(self) -> ModelReference:
        return next(iter(self.members.values()))

    @property
    def paths(self) -> Sequence[Path]:
        of_members = (path for member in self.members.values() for path in member.model.paths)
        return self.saved or list(dict.fromkeys(of_members))

    @property
    def digest(self) -> str:
        parts = [
            (
                repr(key),
                member.model.digest,
                sorted(path.stem for path in member.companions.values()),
            )
            for key, member in self.members.items()
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def inputs(self) -> Sequence[Variable]:
        return self.first.model.inputs

    @property
    def outputs(self) -> Sequence[Variable]:
        return self.first.model.outputs

    @property
    def input_kinds(self) -> Sequence[InputKind]:
        return self.first.model.input_kinds

    def analyse(
        self, request: ScoringRequest, columns: Columns | None, *, checks: bool
    ) -> Analysis:
        return self.first.model.analyse(request, columns, checks=checks)

    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        return analysis.model.plan_engine(analysis, columns, has_gpus)


def models_in(pinned: ModelReference) -> list[ModelReference]:
    """Return the model of each key in order, or the model alone if it has no keys."""
    if isinstance(pinned.model, KeyedModel):
        return list(pinned.model.members.values())
    return [pinned]


def with_each_model(
    pinned: ModelReference, change: Callable[[ModelReference], ModelReference]
) -> ModelReference:
    """Apply a change to the model of each key, or to the model itself if it has no keys."""
    if not isinstance(pinned.model, KeyedModel):
        return change(pinned)
    members = for_each_key(change, pinned.model.members.items())
    if all(map(operator.is_, members.values(), models_in(pinned))):
        return pinned
    return make_reference(pinned.origin, KeyedModel(members))


def _plain_keys(keys: Sequence[Any]) -> list[Key]:
    plain = list(map(_plain_key, keys))
    if not plain:
        raise ModelError("The dict of models is empty. Give a model for each key.")
    kinds = {type(key) for key in plain}
    if len(kinds) > 1 or not kinds <= {str, int, bool, datetime.date}:
        raise ModelError(
            "The keys of the models must be all strings, all integers, all booleans or all dates, "
            f"and they are {format_names(sorted(kind.__name__ for kind in kinds))}. For a key of "
            "several columns, join them into one string."
        )
    if len(set(plain)) < len(plain):
        raise ModelError("Two keys of the models stand for the same value. Give each once.")
    return plain


def _plain_key(key: Any) -> Any:
    """Return a key as Python's own type. pandas gives its groups as tuples, floats or numpy's."""
    if isinstance(key, tuple) and len(key) == 1:
        (key,) = key
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, float) and key.is_integer():
        return int(key)
    return key
