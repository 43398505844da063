"""Putting something new in the place of a file or folder, so that a failure loses neither."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Protocol, TypeVar

from sparkml_infer.redaction import without_secrets
from sparkml_infer.storage.overwriting import ListablePath

if TYPE_CHECKING:  # Workers may lack it.
    from typing_extensions import Self

logger = logging.getLogger(__name__)

SUCCESS = "_SUCCESS"
#: Elsewhere, renaming a folder may copy file after file, and stop at any of them.
RENAME_AT_ONCE = ("file", "hdfs", "viewfs")
_COPIES_AT_ONCE = 16


class _Deletable(Protocol):
    def qualified(self) -> str:
        """Return the whole URI, without escapes."""

    def delete(self) -> None:
        """Delete the path with all that it holds. It need not exist."""


class MovablePath(_Deletable, ListablePath, Protocol):
    """A path that can be made and moved. Failures are raised as OSError."""

    @property
    def renames_at_once(self) -> bool: ...

    def sibling(self, name: str) -> Self: ...

    def siblings(self, prefix: str) -> list[Self]:
        """Return the paths beside this one whose names start with `prefix`."""

    def names(self) -> list[str] | None:
        """Return what the folder holds, or None if this is no folder."""

    def touch(self) -> None:
        """Make an empty file and its folders."""

    def move_to(self, target: Self) -> None:
        """Move the path. The folder of `target` is made if it is missing."""

    def make_folder_like(self, earlier: Self) -> None:
        """Make this folder with the permissions of `earlier`, if that exists and has any."""


AnyPath = TypeVar("AnyPath", bound=MovablePath)


def hidden_name(name: str, role: str, run: str = "") -> str:
    """Name a sibling. It is hidden, or a reader of the folder above would take it for data."""
    return f".{name}.{role}-{run}"


def swap(
    target: AnyPath, run: str, move_in: Callable[[], None], own_names: Collection[str]
) -> None:
    """Move what is at `target` aside, and have `move_in` put `own_names` there.

    After a failure all is as it was, or the error says where the earlier content lies.
    """
    outgoing = outgoing_of(target, run)
    had_earlier = target.exists()
    is_aside = not had_earlier
    # A folder that is being emptied file by file must not look finished.
    hides_success = had_earlier and not target.renames_at_once and (target / SUCCESS).exists()
    try:
        if hides_success:
            (target / SUCCESS).delete()
        if had_earlier:
            target.move_to(outgoing)
            is_aside = True
        move_in()
    except BaseException as failure:
        try:
            if is_aside:
                _remove_own(target, own_names)
            _move_back(outgoing, target)
            if hides_success:
                (target / SUCCESS).touch()
        except OSError:
            if not had_earlier:
                raise OSError(f"{failure}. What lies there now is not whole") from failure
            where = "lies partly there, and partly in"
            if is_aside:
                where = "lies in"
            raise OSError(
                f"{failure}. What was there before {where} {outgoing.qualified()}. Move it back "
                "by hand"
            ) from failure
        discard(outgoing)
        raise
    discard(outgoing)


def outgoing_of(target: AnyPath, run: str) -> AnyPath:
    return target.sibling(hidden_name(target.name, "outgoing", run))


def move_each(moves: Iterable[tuple[AnyPath, AnyPath]]) -> None:
    """Move several files at once, since an object store copies each one."""
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
        list(threads.map(lambda move: move[0].move_to(move[1]), moves))


def discard(hidden: _Deletable) -> None:
    try:
        hidden.delete()
    except OSError:
        logger.warning(
            "The folder %s is no longer needed. Remove it.", without_secrets(hidden.qualified())
        )


def _remove_own(target: MovablePath, own_names: Collection[str]) -> None:
    if set(target.names() or ()) - set(own_names):
        raise OSError("something else was written there")
    target.delete()


def _move_back(aside: AnyPath, home: AnyPath) -> None:
    if not home.exists():
        if aside.exists():
            aside.move_to(home)
        return
    for name in aside.names() or ():  # A file that is still at home is the original.
        _move_back(aside / name, home / name)
