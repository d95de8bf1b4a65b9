"""Words the command to run next. Whatever comes from the log is quoted, and is never run here."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from tfpkg.explaining.fields import filled
from tfpkg.explaining.matching import Recognised

ACTIVE_ENVIRONMENT = "\"$(python -c 'import sys; print(sys.prefix)')\""
_AUDIT = "tfpkg audit {target}"
_UNPACKED_JAR = re.compile(r"([^/]+\.jar)/")
"""JavaCPP unpacks a jar into a folder of the same name."""
_IN_ENVIRONMENT = re.compile(r"(/.*?)(?<!/\.local)/lib(?:64)?/python[\d.]+t?/site(?:-packages/|$)")


def environment_named(fields: Mapping[str, str]) -> str | None:
    """The environment that holds the blamed file, or else the one that the traceback ran in."""
    paths = (fields.get("file", ""), fields.get("site", ""))
    return next((found[1] for path in paths if (found := _IN_ENVIRONMENT.match(path))), None)


def next_command(found: Recognised, audited: Sequence[str] = ()) -> str:
    """`audited` has the target of the audit that was made, and then its companions."""
    fields = {name: _quoted(value) for name, value in found.fields.items()}
    named, file = environment_named(found.fields), found.fields.get("file", "")
    environment = _quoted(named) if named else ACTIVE_ENVIRONMENT
    is_loose = "/" in file and "-packages/" not in file and not file.startswith(("~", f"{named}/"))
    fields["fixable"] = fields["file"] if is_loose else environment
    if audited:
        fields["target"] = " --against ".join(map(_quoted, audited))
        if os.path.exists(audited[0]):
            fields["fixable"] = _quoted(audited[0])
    elif found.in_jvm:
        jar = _UNPACKED_JAR.search(file)
        fields["fixable"] = _quoted(jar[1]) if jar else "OPS.jar"
        fields["target"] = f"{fields['fixable']} --against {found.fields['framework'].upper()}.jar"
    elif is_loose:
        fields["target"] = f"{fields['file']} --against {environment}"
    else:
        fields["target"] = environment
    return next(filled([*found.message.commands, _AUDIT], fields))


def _quoted(word: str) -> str:
    return shlex.quote(f"./{word}" if word.startswith("-") else word)
