"""The servers that answer chats. `routing` picks one for a model; it is `relayed` to, or `translated` for."""
