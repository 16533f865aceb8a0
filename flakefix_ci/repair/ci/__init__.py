"""A CI job's work: from a pipeline's evidence, through triage and the repair loop, to GitLab."""
