"""The `Git` backend, which reads one commit directly from a repository's object database."""
