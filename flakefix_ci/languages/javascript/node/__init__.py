"""What Jest, Vitest and Playwright Test share: one probe, which Node loads before the project's own command."""
