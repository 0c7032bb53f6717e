from tests.compatibility.surface import PINNED, surface


def test_nothing_public_has_gone_and_all_that_is_new_is_pinned():
    pinned, current = set(PINNED.read_text().splitlines()), surface()
    assert sorted(pinned - current) == [], "programs rely on these"
    assert sorted(current - pinned) == [], "run: python -m tests.compatibility.surface"
