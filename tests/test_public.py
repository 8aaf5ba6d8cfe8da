"""What released programs rely on. When the surface grows: python tests/public_surface.py tests/public.json"""

import json
from pathlib import Path

import pytest
from public_surface import surface

TESTS = Path(__file__).parent


def still_fits(name, released, now):
    """Whether every use of `released` means the same today."""
    if name.startswith(("members of", "flags of", "paths of")):
        return set(released) <= set(now)
    positional = [argument for argument in released if not argument.startswith("*")]
    bare = [new if "=" in old else new.partition("=")[0] for old, new in zip(positional, now)]
    by_keyword = {argument.lstrip("*") for argument in now}
    known = {argument.lstrip("*").partition("=")[0] for argument in released}
    return (
        bare == positional
        and all(argument.lstrip("*") in by_keyword for argument in released[len(positional) :])
        and all("=" in argument or argument in known or not argument for argument in by_keyword)
    )


def test_the_public_surface_is_the_pinned_one():
    assert surface() == json.loads((TESTS / "public.json").read_text())


def test_every_released_call_still_fits():
    now, released = surface(), json.loads((TESTS / "stored/v1/public.json").read_text())
    assert [
        name for name, was in released.items() if not still_fits(name, was.split(), now[name].split())
    ] == []


@pytest.mark.parametrize("now", ["b=1 a *c=2", "a b=2 *c=2", "a b=1", "a b=1 *c=2 *d", "a *b=1 *c=2"])
def test_a_break_is_noticed(now):
    assert still_fits("f", ["a", "b=1", "*c=2"], ["a=0", "b=1", "d=3", "c=2"])
    assert not still_fits("f", ["a", "b=1", "*c=2"], now.split())
