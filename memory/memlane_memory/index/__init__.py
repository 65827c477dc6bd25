"""Each scope's in-process index. A snapshot never changes, so requests read it without locks."""
