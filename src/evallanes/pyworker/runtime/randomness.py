"""Gives a fork the randomness of a new process: seeded generators repeat, and all others differ."""

from __future__ import annotations

import gc
import random
import secrets
import sys
import weakref
from typing import Any


class RandomnessTracker:
    """Observes how random number generators are seeded, from the time it is created."""

    def __init__(self) -> None:
        self._is_global_seeded = False
        self._global_state: Any = None
        self._unseeded_generators: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()
        self._entropy_values: set[int] = set()
        self._unseeded_numpy_generators: list[Any] = []
        seed_generator, seed_global, draw_bits = random.Random.seed, random.seed, secrets.randbits

        def track_generator_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._unseeded_generators.pop(id(generator), None)
            if a is None:
                self._unseeded_generators[id(generator)] = generator
            seed_generator(generator, a, version)

        def track_global_seed(a: Any = None, version: int = 2) -> None:
            self._is_global_seeded = a is not None
            seed_global(a, version)

        def track_entropy(bit_count: int) -> int:
            self._entropy_values.add(value := draw_bits(bit_count))
            return value

        track_global_seed.__self__ = seed_global.__self__  # type: ignore[attr-defined]
        random.Random.seed = track_generator_seed  # type: ignore[method-assign,assignment]
        random.seed = track_global_seed
        # NumPy calls this for a generator that has no seed.
        secrets.randbits = track_entropy  # type: ignore[assignment]

    def capture_state(self) -> None:
        """Record the generators' state after an import. Call it while the garbage collector is not frozen."""
        self._global_state = random.getstate() if self._is_global_seeded else None
        if numpy_random := sys.modules.get("numpy.random"):
            self._unseeded_numpy_generators = [
                generator
                for generator in gc.get_objects()
                if numpy_random.BitGenerator in type(generator).__mro__ and self._has_drawn_entropy(generator)
            ]

    def reseed_generators(self) -> None:
        """In a fork, reseed the generators that had no seed."""
        if self._global_state:
            random.setstate(self._global_state)  # Python has reseeded it.
        for generator in list(self._unseeded_generators.values()):
            random.Random.seed(generator)
        for numpy_generator in self._unseeded_numpy_generators:
            numpy_generator.state = type(numpy_generator)().state

    def _has_drawn_entropy(self, numpy_generator: Any) -> bool:
        entropy = getattr(numpy_generator._seed_seq, "entropy", None)
        return isinstance(entropy, int) and entropy in self._entropy_values
