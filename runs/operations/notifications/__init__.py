"""Webhooks and e-mail about runs that ended."""
