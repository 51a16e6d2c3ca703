"""Workspace definitions that a repository declares in TypeScript."""
