"""The errors that bad input causes. They reach users as a message, and not as a traceback."""

USERS_ERRORS = (OSError, ValueError, TypeError, ImportError, MemoryError)
