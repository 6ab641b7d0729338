"""The referee: it sets up a game, runs both sides, trusts neither, and reports."""
