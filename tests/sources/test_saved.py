"""A saved scan changes nothing that a command says."""

import os
import random
import shutil
import time

import pytest


@pytest.fixture
def box(box):
    """Only a scan of many packages is saved."""
    for number in range(10):
        box.pack(f"pack{number}", "")
        box.folder(f"folder{number}")
    return box


def listed(box):
    time.sleep(0.03)  # A file that has only just changed is not saved.
    return box.json("list", "--json")


def edit_without_a_trace(path, old, new):
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_packs_metadata_is_not_read_again(box):
    time.sleep(0.03)
    first, second = (box.run("list", env={"PYTHONPROFILEIMPORTTIME": "1"}) for _ in range(2))
    assert first.stdout == second.stdout
    assert ("importlib_metadata" in first.stderr, "importlib_metadata" in second.stderr) == (True, False)


def test_no_home_is_made_for_it(box):
    shutil.rmtree(box.home.root)
    listed(box)
    assert not box.home.root.exists()


@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_changes_list_says_what_a_fresh_scan_finds(box, seed):
    inside, outside = box.folder("inside"), box.folder("outside", at=box.root / "parent/outside")
    box.run("add", outside)
    metadata, scans = box.pack("p", ""), box.home.cache / "scans"
    egg = box.site / "runic_egg.egg-info"
    egg.mkdir()
    (egg / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: runic_egg\nVersion: 1\n")

    def damage():
        for path in scans.iterdir():
            path.write_bytes(path.read_bytes().replace(b"The ", b"Not "))
        box.folder("another")

    def move_and_link():
        outside.parent.rename(box.root / "moved")
        outside.parent.symlink_to(box.root / "moved")

    changes = [
        lambda: edit_without_a_trace(inside / "runic-mcp-plugin.json", "Run it.", "Try it."),
        lambda: edit_without_a_trace(metadata / "METADATA", "1.0", "2.0"),
        lambda: (egg / "entry_points.txt").write_text("[runic_mcp]\negg = runic_egg\n"),
        lambda: (box.folder("plain") / "tool").chmod(0o644),
        lambda: (box.home.packages_folder / "link").symlink_to(box.folder("linked", at=box.root / "linked")),
        lambda: box.pack("q", ""),
        move_and_link,
        damage,
    ]
    random.Random(seed).shuffle(changes)
    before = listed(box)
    for change in changes:
        assert len(list(scans.iterdir())) == 2
        change()
        after = listed(box)
        shutil.rmtree(scans)
        assert before != after == listed(box)
        before = after
