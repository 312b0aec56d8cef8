"""Keep pytest out of the folders that building the site makes."""

collect_ignore = ["_build", "chapters"]
