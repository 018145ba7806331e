"""The kernel cache, and compilers that are missing or fail."""

import ctypes
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import unspool_ir as us
from packages.native.tests.support import check_running_sum, output_of, running_sum, start
from unspool_native import native
from unspool_native._toolchain import C_FOLDER, build, toolchain
from unspool_unroll import unroll

NOBODY = 65534
QUICKLY = "-O0"


def answering(number):
    return f'__attribute__((visibility("default"))) int answer(void) {{ return {number}; }}\n'


def answer_of(library):
    return ctypes.CDLL(str(library)).answer()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSPOOL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Makes $CC a script that runs a shell command before each build, and returns its log."""
    native(us.net(us.tanh))  # The runtime is built once a process, and not by that script.

    def use(before="", name="cc", flags=""):
        script, log = tmp_path / name, tmp_path / "builds"
        log.touch()
        script.write_text(
            f'#!/bin/sh\ncase "$*" in *-shared*) echo >> "{log}"; {before}\n;; esac\n'
            f'exec cc {flags} "$@"\n'
        )
        script.chmod(0o755)
        monkeypatch.setenv("CC", f'"{script}"')
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}")  # Makes it probe again.
        return log

    return use


def test_an_entry_is_reused_until_the_code_changes(compiler, cache):
    log = compiler()
    first = build(toolchain(), answering(1))
    assert build(toolchain(), "// Only a comment.\n" + answering(1)) == first
    assert (first.parent, len(log.read_text())) == (cache, 1)
    assert [answer_of(first), answer_of(build(toolchain(), answering(2)))] == [1, 2]


def test_the_key_holds_the_compiler_its_version_and_its_flags(compiler, cache, monkeypatch):
    compiler(flags="-DVERSION=1")
    assert answer_of(build(toolchain(), answering("VERSION"))) == 1
    compiler(flags="-DVERSION=2")  # An upgrade: the same command, with other macros.
    assert answer_of(build(toolchain(), answering("VERSION"))) == 2
    compiler(flags="-DVERSION=2", name="another cc")
    build(toolchain(), answering("VERSION"))
    monkeypatch.setenv("UNSPOOL_CFLAGS", "-g")
    build(toolchain(), answering("VERSION"))
    assert len(list(cache.glob("*.so"))) == 4


def test_batch_and_length_do_not_recompile(compiler, cache):
    log, model = compiler(), native(unroll(us.net(running_sum)))
    for rows, steps in [(2, 3), (1, 1), (37, 5), (3, 300), (0, 4), (4, 0)]:
        check_running_sum(model, rows, steps)
    assert len(log.read_text()) == 1


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:4200] + bytes([content[4200] ^ 1]) + content[4201:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(compiler, cache, damage):
    log, library = compiler(), build(toolchain(), answering(3))
    library.write_bytes(DAMAGE[damage](library.read_bytes()))
    assert answer_of(build(toolchain(), answering(3))) == 3
    assert len(log.read_text()) == 2


def test_a_cache_that_anyone_can_write_to_is_not_used(cache):
    cache.mkdir()
    cache.chmod(0o777)
    assert answer_of(build(toolchain(), answering(4))) == 4
    assert not list(cache.iterdir())


def test_two_processes_fill_one_cache_and_a_third_compiles_nothing(cache):
    for process in [start(check_running_sum, UNSPOOL_CFLAGS=QUICKLY) for _ in range(2)]:
        output_of(process)
    entries = {path: path.stat().st_mtime_ns for path in cache.iterdir()}
    assert {path.suffix for path in entries} == {".c", ".so"}
    output_of(start(check_running_sum, UNSPOOL_CFLAGS=QUICKLY))
    assert {path: path.stat().st_mtime_ns for path in cache.iterdir()} == entries


def run_without_privileges():
    check_running_sum(unroll(us.net(running_sum)))  # Imports all, while Python can still be read.
    if os.getuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    if os.access(C_FOLDER / "kernel.h", os.R_OK):
        assert not os.access(Path.home(), os.W_OK)
        check_running_sum()
        print("ran")


def test_a_read_only_home():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o555)
        unset = dict.fromkeys(["UNSPOOL_CACHE", "XDG_CACHE_HOME", "TMPDIR"])
        if not output_of(start(run_without_privileges, HOME=home, UNSPOOL_CFLAGS=QUICKLY, **unset)):
            pytest.skip("only root can read this checkout")
        assert not os.listdir(home)


@pytest.mark.parametrize(
    ("failure", "message"),
    [("echo 'x.c: error: too hard' >&2; exit 1", "too hard"), ("kill -9 $$", "failed on")],
)
def test_a_failing_compiler_is_reported_and_leaves_no_library(compiler, cache, failure, message):
    compiler(failure)
    model = native(unroll(us.net(running_sum)))
    with pytest.raises(us.BackendError, match=rf"{message}.*\$CC"):
        check_running_sum(model)
    assert [path.suffix for path in cache.iterdir()] == [".c"]
    compiler()
    check_running_sum(model)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "cannot be run"),
        (shutil.which("true"), "does not work as a GCC-like C compiler"),
        ("cc 'unclosed", "cannot be split into words"),
    ],
)
def test_what_is_not_a_compiler_is_refused_at_once(monkeypatch, command, message):
    monkeypatch.setenv("CC", command)
    with pytest.raises(us.BackendError, match=message):
        native(us.net(us.tanh))
