"""What to run: YAML to frozen, typed settings; cells; arrival schedules."""
