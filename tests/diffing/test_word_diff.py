from hypothesis import given
from hypothesis import strategies as st

from evallanes.diffing.word_diff import compute_word_diff, list_edits

TEXTS = st.lists(st.sampled_from(["a", "b ", " ", "\n", "\n\n", ".", "語", "long line " * 20 + "\n"])).map("".join)


@given(TEXTS, TEXTS)
def test_segments_contain_both_texts_and_mark_any_difference(old, new):
    words = compute_word_diff(old, new)
    for text, other_operation in ((old, "added"), (new, "removed")):
        kept_text = "".join(segment.text for segment in words if segment.operation != other_operation)
        assert "".join(kept_text.split()) == "".join(text.split())
    assert bool(list_edits(words)) == (old != new)


def test_long_texts_are_aligned_only_at_their_ends():
    filler = " ".join(map(str, range(20_000)))
    assert [edit[1:] for edit in list_edits(compute_word_diff(f"{filler} a {filler}", f"{filler} b {filler}"))] == [
        ("a", "b")
    ]
    ((_, removed, added),) = list_edits(compute_word_diff(f"start a {filler} a end", f"start b {filler} b end"))
    assert (removed, added) == (f"a {filler} a", f"b {filler} b")
