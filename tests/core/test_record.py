"""A plain record behaves as the frozen dataclass that it stands for."""

import pickle
from dataclasses import dataclass, field, replace

import pytest

from tfpkg.core.record import plain_record


@plain_record
class Quick:
    name: str
    note: str = field(default="", compare=False, repr=False)


@plain_record(kw_only=True)
class Derived(Quick):
    size: int = 0


def test_records_compare_and_hash_by_their_class_and_fields():
    assert len({Quick("a"), Quick("a", "ignored"), Quick("b"), Derived("a")}) == 3
    assert replace(Derived("a"), size=1) == Derived("a", size=1) != Derived("a")
    assert pickle.loads(pickle.dumps(Derived("a"))) == Derived("a")
    with pytest.raises(TypeError):
        hash(Quick([]))


def test_a_repr_is_a_dataclass_s_since_the_cache_s_keys_hold_it():
    @dataclass(frozen=True)
    class Slow:
        name: str
        note: str = field(default="", repr=False)

    assert repr(Quick("a", "b")).removeprefix("Quick") == repr(Slow("a", "b")).partition("Slow")[2]
