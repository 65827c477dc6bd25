"""Memlane's settings, from the environment, a .env file and a TOML file.

`settings` declares every setting, and `loading` reads them. `values` holds the types that they take. `routes` and
`front_ends` describe the rows of the two settings that are tables.
"""

from memlane_config.loader import SettingsError, load_settings
from memlane_config.settings import Settings

__all__ = ["Settings", "SettingsError", "load_settings"]
