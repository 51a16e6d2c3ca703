"""Backends for agent frameworks. Each public module needs the extra of its framework."""
