"""Programs that use irc, and the scripts that export their models."""
