collect_ignore = ["frozen"]
