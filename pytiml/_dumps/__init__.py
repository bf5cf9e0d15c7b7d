"""State dumps: what `pytiml state` shows, draws and compares."""
