"""The actor that owns one session's kernel."""
