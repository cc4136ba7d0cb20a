"""What saving does differently on Windows and macOS, whose system calls are imitated elsewhere."""

import errno
import os
import sys
import threading
from types import SimpleNamespace

import pytest

import gradarray as ga
from gradarray._checkpoint import atomic


@pytest.fixture
def path(tmp_path):
    ga.save(tmp_path / "run", extra="old")
    return tmp_path / "run"


@pytest.fixture
def reader(path, monkeypatch):
    """The checkpoint, open, where that stops it from being replaced."""
    real_replace = os.replace

    def replace(source, target):
        if not file.closed:
            raise PermissionError(errno.EACCES, "Access is denied")
        real_replace(source, target)

    if sys.platform != "win32":
        monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
        monkeypatch.setattr(os, "replace", replace)
    with path.open("rb") as file:
        yield file


def test_windows_waits_for_a_reader(path, reader):
    threading.Timer(0.1, reader.close).start()
    ga.save(path, extra="new")
    assert ga.load(path) == "new"


def test_windows_names_the_cause_if_the_reader_stays(path, reader, monkeypatch):
    monkeypatch.setattr(atomic, "_WAITS", (0, 0))
    with pytest.raises(PermissionError, match=r"a program has open.*run"):
        ga.save(path, extra="new")
    assert ga.load(path) == "old"
    assert os.listdir(path.parent) == ["run"]


@pytest.mark.parametrize("failure", [None, errno.ENOTSUP, errno.EIO])
def test_macos_flushes_the_disks_cache_before_the_rename(path, monkeypatch, failure):
    calls = []

    def fcntl(descriptor, command):
        calls.append((command, ga.load(path)))
        if failure:
            raise OSError(failure, "failed")

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append(("fsync", ga.load(path))))
    if failure == errno.EIO:
        with pytest.raises(OSError, match="failed"):
            ga.save(path, extra="new")
        assert ga.load(path) == "old"
    else:
        ga.save(path, extra="new")
        expected = [("full", "old"), ("fsync", "old")] if failure else [("full", "old")]
        assert [call for call in calls if call[1] == "old"] == expected
