"""The verdict: what went in differently, what that moved, and what was left out."""
