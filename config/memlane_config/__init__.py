"""Memlane's settings, from the environment, a .env file and a TOML file."""

from memlane_config.loading import SettingsError, load_settings
from memlane_config.settings import Settings

__all__ = ["Settings", "SettingsError", "load_settings"]
