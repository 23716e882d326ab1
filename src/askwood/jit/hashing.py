"""Counter-based random numbers, which do not depend on how rows are divided among threads."""

import numpy as np

from askwood.jit.compiler import inline


@inline
def hash_counter(key: int, counter: int) -> np.uint64:
    """Return 64 random bits (SplitMix64). For more keys, pass the result as the next `key`."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def hash_counter_32(key: np.uint32, counter: np.uint32) -> np.uint32:
    """Return 32 random bits (MurmurHash3's finalizer). Unlike `hash_counter`, it vectorizes."""
    z = np.uint32(np.uint32(counter * np.uint32(0x9E3779B9)) + key)
    z = np.uint32((z ^ (z >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    z = np.uint32((z ^ (z >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(z ^ (z >> np.uint32(16)))


@inline
def draw_uniform(key: int, counter: int) -> float:
    """Draw a float from [0, 1)."""
    return np.int64(hash_counter(key, counter) >> np.uint64(11)) * 2.0**-53


@inline
def draw_integer(key: int, counter: int, bound: int) -> np.int64:
    """Draw an integer from [0, `bound`), where `bound` is less than 2**32."""
    return np.int64(
        ((hash_counter(key, counter) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32)
    )
