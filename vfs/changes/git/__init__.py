"""Working with the Git repository of a host directory, through the `git` program."""
