"""The settings of conda and mamba that say where packages come from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from tfpkg.core.record import plain_record
from tfpkg.core.text import redact
from tfpkg.ecosystems.conda.specs import channel_url
from tfpkg.sources.conda.rc_files import merged_values, stored_tokens
from tfpkg.sources.errors import ResolveError

_OFF = ("false", "no", "off", "0", "<false>")
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@plain_record(kw_only=True)
class CondaSettings:
    channels: tuple[str, ...] = ()
    alias: str | None = None
    """conda's channel_alias. If None, rattler chooses the host of named channels."""
    custom: dict[str, str] = field(default_factory=dict)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Names that stand for several channels, "defaults" among them."""
    mirrors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    proxies: dict[str, str] = field(default_factory=dict)
    verify: bool = True
    certificates: dict[str, str] = field(default_factory=dict)
    """The CA bundles and folders to trust, by the setting that names each."""
    strict: bool = False
    allowed: tuple[str, ...] = ()
    """If there are any, no other channel may be used."""
    denied: tuple[str, ...] = ()
    tokens: dict[str, str] = field(default_factory=dict, repr=False)
    """The stored tokens, by the URL under which each is good."""

    @property
    def fallback_channels(self) -> tuple[str, ...]:
        """The channels to search after those given: conda-forge, unless the user has others."""
        usable = [c for c in self.channels if c in self.groups or c not in ("defaults", "local")]
        named = tuple(channel for channel in usable if channel != "nodefaults")
        return named if usable or self._refusal("conda-forge") else ("conda-forge",)

    def access(self, channel: str) -> tuple[str, ...]:
        """Like `locate`, but refuses a forbidden channel, and adds the stored tokens."""
        if refusal := self._refusal(channel):
            raise ResolveError(f"the channel {redact(channel)} {refusal} in conda's settings")
        return tuple(map(self._with_token, self.locate(channel)))

    def locate(self, channel: str) -> tuple[str, ...]:
        """The URLs that a channel stands for, or its name if the default host has it."""
        members = self.groups.get(channel, (channel,))
        return tuple(self._locate_one(member.rstrip("/") or "/") for member in members)

    def _refusal(self, channel: str) -> str | None:
        if not self.allowed and not self.denied:
            return None
        places = self._places([channel])
        if channel in self.denied or places & self._places(self.denied):
            return "is in denylist_channels"
        if self.allowed and not places <= self._places(self.allowed):
            return "is not in allowlist_channels"
        return None

    def _places(self, channels: Iterable[str]) -> set[str]:
        """The channels' URLs without credentials or subdirs, so that all spellings are equal."""
        known = (c for c in channels if c != "defaults" or c in self.groups)
        urls = (_whole_url(url) for channel in known for url in self.locate(channel))
        return {
            re.sub(r"(?<=://)\S*@|/t/[^/]+|/((linux|osx)-\w+|noarch)$", "", url) for url in urls
        }

    def _with_token(self, location: str) -> str:
        url = _whole_url(location) if self.tokens else location
        sites = _covering(url, self.tokens)
        if not sites or "/t/" in url:
            return location
        # conda puts the token between the server's address and the channel's name.
        servers = _covering(url, [self.alias or "", *self.custom.values()])
        server = servers[0].rstrip("/") if servers else "/".join(url.split("/")[:3])
        return f"{server}/t/{self.tokens[sites[0]]}{url.removeprefix(server)}"

    def _locate_one(self, channel: str) -> str:
        if self.mirrors.get(channel):
            return self.mirrors[channel][0].rstrip("/")
        if "://" in channel:
            return channel
        folder = Path(os.path.expanduser(channel))
        if channel.startswith((".", "/", "~")) or any(folder.glob("*/repodata.json")):
            return folder.resolve().as_uri()
        if channel == "defaults":
            raise ResolveError("the channel 'defaults' needs default_channels in your .condarc")
        owners = [name for name in self.custom if f"{channel}/".startswith(f"{name}/")]
        base = self.custom[max(owners, key=len)] if owners else self.alias
        return f"{base.rstrip('/')}/{channel}" if base else channel


def load_conda_settings(variables: Mapping[str, str] = os.environ) -> CondaSettings:
    values = merged_values(variables)
    settings = settings_from(values)
    # conda's HTTP library takes the first of these that is set.
    if name := next(filter(variables.get, _CA_VARIABLES), None):
        settings = replace(settings, certificates=settings.certificates | {name: variables[name]})
    if _text(values.get("add_anaconda_token")).lower() not in _OFF:
        settings = replace(settings, tokens=stored_tokens(variables))
    return settings if settings.verify else replace(settings, certificates={})


def settings_from(values: Mapping[str, Any]) -> CondaSettings:
    """Builds settings from a .condarc's values. A value of the wrong type counts as not set."""
    groups = {k: _texts(v) for k, v in _table(values.get("custom_multichannels")).items()}
    if defaults := _texts(values.get("default_channels")):
        groups["defaults"] = defaults
    verify = _text(values.get("ssl_verify", True))
    is_off = verify.lower() in _OFF
    is_on = verify.lower() in ("true", "yes", "on", "1", "", "truststore", "<system>")
    return CondaSettings(
        channels=_texts(values.get("channels")),
        alias=_text(values.get("channel_alias")) or None,
        custom={k: _text(v) for k, v in _table(values.get("custom_channels")).items()},
        groups=groups,
        mirrors={k: _texts(v) for k, v in _table(values.get("mirrored_channels")).items()},
        proxies={k: _text(v) for k, v in _table(values.get("proxy_servers")).items() if v},
        verify=not is_off,
        certificates={} if is_on or is_off else {"conda's ssl_verify": os.path.expanduser(verify)},
        strict=values.get("channel_priority") == "strict",
        allowed=_texts(values.get("allowlist_channels")),
        denied=_texts(values.get("denylist_channels")),
    )


def _whole_url(location: str) -> str:
    """Turns the name of a channel on the default host into its URL."""
    if "://" in location:
        return location
    if url := channel_url(location):
        return url
    raise ResolveError(f"{location!r} is no name of a channel")


def _covering(url: str, sites: Iterable[str]) -> list[str]:
    """Those of `sites` that `url` lies under, the nearest first. Whole names must match."""
    found = (site for site in sites if site and f"{url}/".startswith(f"{site.rstrip('/')}/"))
    return sorted(found, key=len, reverse=True)


def _text(value: object) -> str:
    return os.path.expandvars(str(value)) if isinstance(value, str | int) else ""


def _texts(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(_text, value if isinstance(value, list) else ()))))


def _table(value: object) -> dict[str, Any]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}
