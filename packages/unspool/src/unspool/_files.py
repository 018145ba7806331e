"""Writes that happen wholly or not at all, and the errors of the file system as ours."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from unspool_ir import FileError, KindError

PathLike: TypeAlias = str | os.PathLike[str]
Chunks: TypeAlias = Iterable[bytes | memoryview]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise KindError(f"expected a path, not a {type(path).__name__}. Check the arguments' order")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise FileError(f"{text!r} is not a path")
    return Path(text)


@contextmanager
def file_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot {verb} {path}: {error.strerror or error}") from error


def write_files(files: Mapping[Path, Chunks]) -> None:
    """Puts each file in place only once all of them are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, chunks in files.items():
            with file_errors("write", path):
                target = Path(os.path.realpath(path))
                if target.exists() and not target.is_file():
                    raise FileError(f"cannot write {path}: it is not a file. Choose another path")
                target.parent.mkdir(parents=True, exist_ok=True)
                drafts[target] = _beside(target)
                with drafts[target].open("xb") as file:
                    if target.exists():
                        shutil.copymode(target, drafts[target])
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
        for target, draft in drafts.items():
            with file_errors("write", target):
                draft.replace(target)
            _sync(target.parent)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    draft, old = _beside(target), _beside(target)
    try:
        with file_errors("write", path):
            draft.mkdir(parents=True)
            yield draft
            if target.exists():
                target.rename(old)
            try:
                draft.rename(target)
            except BaseException:
                with suppress(OSError):
                    old.rename(target)
                raise
            shutil.rmtree(old, ignore_errors=True)
            _sync(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _beside(target: Path) -> Path:
    return target.parent / f".{target.name[:40]}.{secrets.token_hex(6)}.part"


def _sync(folder: Path) -> None:
    """Makes a rename last through a power cut, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
