"""The lists of platforms, frameworks and checks. To add one, add a line here."""

from __future__ import annotations

from tfpkg.auditing.base import Check, Registry
from tfpkg.auditing.environment import interposition, library_path, requirements
from tfpkg.auditing.rules import (
    files,
    framework_duplicate,
    framework_pin,
    jars,
    misplaced,
    symbols,
    wrong_prefix,
)
from tfpkg.build_paths import check as build_paths
from tfpkg.cuda import check as gpu_code
from tfpkg.cxx import compiler_abi
from tfpkg.cxx.abi import PROTOBUF_HEADER
from tfpkg.frameworks.tensorflow import TensorFlow, debug_mismatch, layout_mismatch
from tfpkg.frameworks.torch import PyTorch
from tfpkg.platforms import libraries
from tfpkg.platforms.linux import exec_stack, old_glibc, versions
from tfpkg.platforms.linux.platform import Linux
from tfpkg.platforms.linux.rpaths import check as rpaths
from tfpkg.platforms.linux.shared_state import proto_duplicate, static_tls
from tfpkg.platforms.macos.platform import Macos
from tfpkg.platforms.macos.rules import os_version, signatures
from tfpkg.platforms.macos.rules import rpaths as macos_rpaths
from tfpkg.probe.reconcile import findings as loading
from tfpkg.xla import cuda_libraries, flags_check
from tfpkg.xla import search as xla_search

REGISTRY = Registry(
    platforms=(Linux(), Macos()),
    frameworks=(TensorFlow(), PyTorch()),
    # Reports and docs/rules.md list the rules in this order.
    checks=(
        libraries.CHECK,
        symbols.CHECK,
        versions.CHECK,
        old_glibc.CHECK,
        library_path.CHECK,
        interposition.CHECK,
        requirements.CHECK,
        compiler_abi.CHECK,
        layout_mismatch.CHECK,
        debug_mismatch.CHECK,
        proto_duplicate.CHECK,
        static_tls.CHECK,
        signatures.CHECK,
        os_version.CHECK,
        rpaths.CHECK,
        macos_rpaths.CHECK,
        exec_stack.CHECK,
        build_paths.CHECK,
        gpu_code.CHECK,
        gpu_code.ON_MACOS,
        xla_search.CHECK,
        cuda_libraries.CHECK,
        flags_check.CHECK,
        framework_pin.CHECK,
        framework_duplicate.CHECK,
        loading.CHECK,
        files.CHECK,
        misplaced.CHECK,
        jars.CHECK,
        wrong_prefix.CHECK,
        # `tfpkg diff` shares an audit's cached readings, so its file is asked for here.
        Check(rules=(), run=None, texts=(PROTOBUF_HEADER,)),
    ),
)
