"""Tools for the local services that Runeya runs."""

from collections.abc import Callable
from typing import Any

from plugins_sdk import hookimpl
from runic_runeya.settings import Settings
from runic_runeya.tools import Tools


@hookimpl
def runic_settings() -> type[Settings]:
    return Settings


@hookimpl
def runic_tools(settings: Settings) -> list[Callable[..., Any]]:
    return Tools(settings).offered()
