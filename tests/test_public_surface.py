"""What a user wrote against a release goes on working."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def breaks(old, new):
    """Why a call that fitted the old parameters may not fit the new ones."""
    positional = [one.rstrip("=") for one in old if not one.startswith("*")]
    if [one.rstrip("=") for one in new[: len(positional)]] != positional:
        yield "its positional parameters changed"
    old_names, new_names = ({one.strip("*="): one.endswith("=") for one in each} for each in (old, new))
    yield from (f"{name} is gone" for name in old_names if name not in new_names)
    yield from (
        f"{name} is required" for name, optional in new_names.items() if not optional and old_names.get(name, True)
    )


@pytest.mark.parametrize(
    ("new", "problems"),
    [
        (["a", "b=", "*c=", "*d="], []),
        (["b=", "a", "*c="], ["its positional parameters changed"]),
        (["a", "b="], ["c is gone"]),
        (["a", "b", "*c=", "*d"], ["b is required", "d is required"]),
    ],
)
def test_what_counts_as_a_break(new, problems):
    assert list(breaks(["a", "b=", "*c="], new)) == problems


def test_every_public_name_keeps_its_members_and_arguments():
    released = json.loads((HERE / "surface.json").read_text())
    today = json.loads(subprocess.check_output([sys.executable, "-P", HERE / "surface.py"]))
    assert [name for name in released if name not in today] == []
    assert [f"{name}: {why}" for name, old in released.items() for why in breaks(old, today[name])] == []
