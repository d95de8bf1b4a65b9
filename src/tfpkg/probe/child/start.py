"""`python start.py MODULE ARGUMENT...` runs one module of this folder.

The folder becomes a package with a private name, so that it neither needs tfpkg nor hides a module
of the environment.
"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    package = types.ModuleType("_tfpkg_child")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    module, arguments = sys.argv[1], sys.argv[2:]
    del sys.argv[1:]  # A framework may parse the command line for flags.
    importlib.import_module("." + module, package.__name__).main(*arguments)
