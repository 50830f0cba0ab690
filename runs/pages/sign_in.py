"""Signing in, by password or by a one-time link, and signing out."""

import time

from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from runs import accounts
from runs.pages.responses import page, safe_address, viewer

# A link is how someone who has forgotten their password gets in, so for a while they need no old one.
RESET_UNTIL, RESET_SECONDS = "reset_until", 3600


def _onwards(request: HttpRequest) -> HttpResponseRedirect:
    return HttpResponseRedirect(safe_address(request, request.GET.get("next")))


@login_not_required
@sensitive_post_parameters("password")
def by_password(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return page(request, "account/sign_in.html", {})
    name = request.POST.get("name", "").strip().replace("\0", "")
    if accounts.is_throttled(request, name):
        problem, status = "Too many sign-ins have failed. Try again in ten minutes.", 429
    elif person := auth.authenticate(request, username=name, password=request.POST.get("password")):
        auth.login(request, person)
        return _onwards(request)
    else:
        problem, status = "That name and password don't match.", 200
    return page(request, "account/sign_in.html", {"name": name, "problem": problem}, status)


@login_not_required
def by_link(request: HttpRequest, secret: str) -> HttpResponse:
    if request.method == "POST":
        if person := accounts.use_sign_in_link(secret):
            auth.login(request, person)
            request.session[RESET_UNTIL] = time.time() + RESET_SECONDS
            return _onwards(request)
    elif link := accounts.find_sign_in_link(secret):
        switches = request.user.is_authenticated and request.user != link.identity
        return page(request, "account/link.html", {"person": link.identity, "switches": switches})
    if request.user.is_authenticated:
        return _onwards(request)
    problem = "This link has been used or has expired, or was revoked. Use your password, or get a new link."
    return page(request, "account/sign_in.html", {"problem": problem}, 410)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    person = viewer(request)
    auth.logout(request)
    accounts.recheck_sockets(person)
    return HttpResponseRedirect(reverse("sign-in"))
