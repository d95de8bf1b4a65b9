"""The mapped table of exports answers as a plain set of the same names does."""

import pickle
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tfpkg.core.cache import Cache
from tfpkg.core.text import decode
from tfpkg.model import exports as module
from tfpkg.model.exports import EARLY, Exports

PIECES = st.sampled_from([b"_ZN", b"10tensorflow", b"15OpKernelContext", b"a", b"\xff", b"Ev"])
NAMES = st.lists(PIECES, min_size=1, max_size=7).map(b"".join)


@given(st.sets(NAMES, max_size=30), st.sets(NAMES, min_size=1, max_size=8))
def test_every_search_agrees_with_a_set(names, others):
    exports, plain = Exports.of(names), set(map(decode, names))
    asked = plain | set(map(decode, others))
    assert (len(exports), set(exports)) == (len(plain), plain)
    with patch.object(module, "_FEW", 0):
        assert {name for name in asked if name in exports} == plain
        assert exports.among(asked) == exports.among(asked) == plain
    for text in asked:
        holding = {name for name in plain if text in name}
        assert sorted(exports.containing(text)) == sorted(holding)
        assert sorted(exports.starting(text)) == sorted(n for n in plain if n.startswith(text))
        early = {name for name in holding if name.index(text) <= EARLY}
        assert early <= set(exports.containing_early(text)) <= holding


def test_a_large_table_is_mapped_and_outlives_its_entry(tmp_path):
    exports = Exports.of(b"_ZN%06d%b" % (number, b"x" * 100) for number in range(50_000))
    cache = Cache(tmp_path)
    cache.store(exports, "key")
    mapped = cache.load(Exports, "key")
    cache.clear()
    assert type(mapped.names.obj).__name__ == "mmap"
    assert f"_ZN049999{'x' * 100}" in mapped and "_ZN049999" not in mapped
    assert pickle.loads(pickle.dumps(mapped)) == exports


def test_many_names_that_start_alike_are_not_each_searched_for():
    names = {f"{'x' * module.HEAD}{number}" for number in range(20_000)}
    exports = Exports.of(name.encode() for name in names)
    with patch.object(module.stringzilla, "contains", wraps=module.stringzilla.contains) as search:
        assert exports.among(names | {"absent"}) == names
    assert search.call_count < 1000
