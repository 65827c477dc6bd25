"""HTTP itself: requests, bodies, errors and server-sent events. It knows nothing of chats or keys."""
