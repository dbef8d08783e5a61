"""Find the lines that allocate: `profile`, its reports, the notebook magic and the marker."""
