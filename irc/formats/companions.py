"""Models with a file of weights beside them: writing the pair without harm to any other model.

A file counts as needed when a model in its folder names it, or one that this process loaded from elsewhere.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from irc._system.files import backup_of, replacing, restore
from irc.core.backing import check_unchanged
from irc.core.errors import IrcError
from irc.core.function import Function

_WEIGHTS_SUFFIXES = {".xml": ".bin", ".irc": ".irc.bin"}

_loaded: dict[tuple[int, int], set[Path]] = {}
"""For the device and number of each file of weights, the models that were read with it."""


def note_use(model: Path, weights: Path) -> None:
    status = weights.stat()
    _loaded.setdefault((status.st_dev, status.st_ino), set()).add(model.absolute())


def is_cached(file: Path) -> bool:
    """Download caches name their files by hashes of the contents, and give them out as links."""
    return re.search("[0-9a-f]{30}", file.name) is not None


def weights_path(model: Path, suffix: str) -> Path:
    """Beside the model or, where that is a link with no weights beside it, beside its target."""
    beside = model.with_suffix(suffix)
    return _real(model).with_suffix(suffix) if model.is_symlink() and not beside.exists() else beside


class Pair(NamedTuple):
    """The two files to replace, with no link left to follow.

    A link to the model is followed only to a place where the files are a pair as well. So a store of shared
    files, such as a download cache, is left alone: the links to it are replaced.
    """

    weights: Path
    model: Path

    @staticmethod
    def by_suffix(model: Path, suffix: str) -> "Pair":
        return Pair._of(model, weights_path(model, suffix), _real(model).with_suffix(suffix))

    @staticmethod
    def by_name(model: Path, name: str) -> "Pair":
        """For a model that holds the name of its weights."""
        return Pair._of(model, model.with_name(name), _real(model).with_name(name))

    @staticmethod
    def _of(model: Path, weights: Path, beside_real: Path) -> "Pair":
        if model.is_symlink() and beside_real in (_entry(weights), _real(weights)):
            return Pair(beside_real, _real(model))
        return Pair(_entry(weights), _entry(model))

    def other_user(self) -> Path | None:
        """Another model that needs the weights which are there now."""
        return _other_user(self.weights, self.model)


@contextmanager
def replacing_model(function: Function, files: Pair | Path) -> Iterator[list[BinaryIO]]:
    """Streams for the files that are to hold `function`, unless another model needs one of them."""
    targets = (
        files if isinstance(files, Pair) else [_entry(files) if is_cached(_real(files)) else _real(files)]
    )
    for target in targets:
        if other := _other_user(target, targets[-1]):
            raise IrcError(
                f"writing it would replace {target.name}, which {other} needs; choose another name"
            )
    with replacing(*targets, follow_links=False) as streams:
        yield streams
        check_unchanged(function)


def undo_interrupted_save(model: Path) -> None:
    """If a save was killed just while the old files were moved aside, put them back."""
    if model.exists() or not (backup := backup_of(real := _real(model))).exists():
        return
    if suffix := _WEIGHTS_SUFFIXES.get(model.suffix.lower()):
        weights = [real.with_suffix(suffix)]
    else:
        weights = [real.parent / name for name in _data_files(backup) if Path(name).name == name]
    with suppress(OSError):
        if restore(*weights, real):
            return warnings.warn(f"a save over {model} was interrupted; the old model is back", stacklevel=3)
    if not model.exists():
        raise IrcError(f"a save over it is under way or was interrupted; the old model is {backup}")


def _other_user(target: Path, replaced: Path) -> Path | None:
    """A model that needs `target`, and is not the one that is being `replaced`."""
    try:
        status = target.stat()
    except OSError:
        return None
    suspects = list(_loaded.get((status.st_dev, status.st_ino), ()))
    if target != replaced:
        with suppress(OSError):
            suspects += sorted(target.parent.iterdir())
    for model in suspects:
        with suppress(OSError, IrcError, ValueError):  # What cannot be read needs nothing.
            if any(_leads_to(path, target) for path in _needed_by(model)) and not _leads_to(model, replaced):
                return model
    return None


def _needed_by(model: Path) -> list[Path]:
    suffix = model.suffix.lower()
    if suffix not in (".onnx", ".xml", ".irc") or not model.is_file():
        return []
    if suffix == ".irc":
        with model.open("rb") as stream:
            if b'weights "' not in stream.read(4096):
                return []
    if suffix in _WEIGHTS_SUFFIXES:
        return [weights_path(model, _WEIGHTS_SUFFIXES[suffix])]
    return [folder / name for folder in {model.parent, _real(model).parent} for name in _data_files(model)]


def _data_files(model: Path) -> set[str]:
    status = model.stat()
    return _scanned(model, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4096)
def _scanned(model: Path, version: object) -> set[str]:
    from irc.formats.onnx.model_file import data_files

    return data_files(model)


def _leads_to(path: Path, target: Path) -> bool:
    """Would `path` give other bytes once `target` is replaced? Not if it is only another hard link."""
    return any(_is_same_entry(entry, target) for entry in (_entry(path), _real(path)))


def _is_same_entry(a: Path, b: Path) -> bool:
    """The file system, which may ignore case or be mounted twice, has the last word."""
    if not (os.path.lexists(a) and os.path.lexists(b) and os.path.samestat(status := a.lstat(), b.lstat())):
        return False
    return status.st_nlink == 1 or (a.name.casefold() == b.name.casefold() and a.parent.samefile(b.parent))


def _entry(path: Path) -> Path:
    """`path` with the links among its folders followed."""
    return _real(path.parent) / path.name


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
