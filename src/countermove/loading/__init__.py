"""From the names in a command or a study file to models, defenses and data."""
