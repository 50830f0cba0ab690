"""The admin panel. Each change goes through a use case, and into the audit trail."""

from django.contrib import admin

from runs.admin import fleet, identities, policy, runs

__all__ = ["fleet", "identities", "policy", "runs"]

admin.site.site_header = admin.site.site_title = "simweb admin"
admin.site.index_title = "Overview"
