"""The variables under which a Python pretends to be on a Mac."""

from pathlib import Path

ON_A_MAC = {"PYTHONPATH": str(Path(__file__).with_name("pretend_mac"))}
