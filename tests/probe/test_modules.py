from pathlib import Path

import pytest

from tfpkg.probe.modules import is_unused, module_name


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/env/site-packages/a/b/m.cpython-311-x86_64-linux-gnu.so", "a.b.m"),
        ("/env/dist-packages/a/__init__.abi3.so", "a"),
        ("/env/site-packages/m.so", "m"),
        ("/build/m.so", "m"),
    ],
)
def test_module_name(path, name):
    assert module_name(Path(path)) == name


def test_a_stray_copy_of_a_module_is_unused(tmp_path):
    top = tmp_path / "site-packages/tf"
    top.mkdir(parents=True)
    (top / "user.py").write_text("from tf.lite.wrapper import _m\nload('_ops.so')\n")
    assert not is_unused(top / "lite/wrapper/_m.so", is_extension=True)
    assert is_unused(top / "lite/_m.so", is_extension=True)
    assert not is_unused(top / "_ops.so", is_extension=False)
    assert is_unused(top / "_other.so", is_extension=False)
