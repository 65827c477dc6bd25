"""The servers of models. `routing` picks one for a chat; it is `relayed` to, or `translated` for."""
