"""Merges the prompt edits of all trials, so that each edit is shown once, even in a template."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import get_args

from evallanes.diffing.types import PromptChange, PromptEdit, PromptPart, Segment, TrialKey, WordDiff
from evallanes.diffing.word_diff import list_edits, merge_segments, split_words

_MAX_COMPARED_CLUSTERS = 20
_MAX_VARIANTS = 5


@dataclass(slots=True)
class _Cluster:
    """One replacement of words, with its variants. The first trial that has it is the example."""

    example: PromptEdit
    index: int
    """Of the replacement's first segment in `example`."""
    text: str
    boundaries: set[tuple[str, ...]]
    trial_indexes: set[int] = field(default_factory=set)
    variants: list[str] = field(default_factory=list)


def group_prompt_edits(edits: Iterable[tuple[TrialKey, list[PromptEdit]]]) -> list[PromptChange]:
    """Return one change for each part of a prompt and each set of trials in which it was edited."""
    cases, get_words = [], cache(split_words)
    exact_clusters: dict[object, _Cluster] = {}
    for trial_index, (key, trial_edits) in enumerate(edits):
        cases.append(key.case)
        for edit in trial_edits:
            for index, removed, added in list_edits(edit.words):
                removed_words, added_words = get_words(removed), get_words(added)
                # An insertion's alignment is ambiguous where it repeats an adjacent word, so order is ignored.
                identity = (edit.part, edit.name, tuple(sorted(removed_words)), tuple(sorted(added_words)))
                if (cluster := exact_clusters.get(identity)) is None:
                    boundaries = _find_boundaries(edit.words, index, removed_words, added_words)
                    cluster = exact_clusters[identity] = _Cluster(edit, index, added or removed, boundaries)
                cluster.trial_indexes.add(trial_index)
    groups: dict[object, list[_Cluster]] = defaultdict(list)
    for cluster in _merge_variants(exact_clusters.values()):
        groups[
            cluster.example.part, cluster.example.name, id(cluster.example), frozenset(cluster.trial_indexes)
        ].append(cluster)
    changes = [
        PromptChange(
            clusters[0].example.part,
            clusters[0].example.name,
            len({cases[index] for index in clusters[0].trial_indexes}),
            _select_edits(clusters),
            [variant for cluster in clusters for variant in _list_variants(cluster)][:_MAX_VARIANTS],
        )
        for clusters in groups.values()
    ]
    return sorted(changes, key=lambda change: (-change.scenario_count, get_args(PromptPart).index(change.part)))


def _find_boundaries(words: WordDiff, index: int, removed: list[str], added: list[str]) -> set[tuple[str, ...]]:
    """Return keys, one of which two renderings of an edited template share, wherever its variable is."""
    end = index + 1 + bool(removed and added)
    before = words[index - 1].text[-40:].split()[-1:] if index else []
    after = words[end].text[:40].split()[:1] if end < len(words) else []
    return {
        ("first", *removed[:1], "", *added[:1]),
        ("last", *removed[-2:], "", *added[-2:]),
        ("context", *before, "", *after, str(bool(removed)), str(bool(added))),
    }


def _merge_variants(clusters: Iterable[_Cluster]) -> list[_Cluster]:
    """Renderings of one template never occur in the same trial."""
    merged: dict[tuple[str, str], list[_Cluster]] = defaultdict(list)
    for cluster in clusters:
        siblings = merged[cluster.example.part, cluster.example.name]
        is_text = cluster.example.part in ("system prompt", "user message", "tool definition")
        for other in siblings[: _MAX_COMPARED_CLUSTERS if is_text else 0]:
            if other.boundaries & cluster.boundaries and other.trial_indexes.isdisjoint(cluster.trial_indexes):
                other.trial_indexes |= cluster.trial_indexes
                other.variants.append(cluster.text)
                break
        else:
            siblings.append(cluster)
    return [cluster for siblings in merged.values() for cluster in siblings]


def _list_variants(cluster: _Cluster) -> list[str]:
    """Return the first variants of `cluster`, without the words at either end that all of them share."""
    texts = [text.split(" ") for text in (cluster.text, *cluster.variants[:_MAX_VARIANTS])]
    start, end = _count_shared_words(texts), _count_shared_words([words[::-1] for words in texts])
    return [" ".join(words[start : len(words) - end] or words) for words in texts[1:]]


def _count_shared_words(texts: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))))


def _select_edits(clusters: list[_Cluster]) -> WordDiff:
    """Return the example of `clusters`, in which any other edit is shown as its new text."""
    words, indexes = clusters[0].example.words, {cluster.index for cluster in clusters}
    edits = list_edits(words)
    selected_texts = {(removed, added) for index, removed, added in edits if index in indexes}
    segments = list(words)
    for index, removed, added in edits:
        if (removed, added) not in selected_texts:
            segments[index] = Segment("equal", added)
            if removed and added:
                segments[index + 1] = Segment("equal", "")
    return merge_segments(segments)
